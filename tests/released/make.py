"""Writes an archive in the current formats: python -m tests.released.make tests/released/VERSION.tar.xz

ids/            a store with all four artifact types, and a service stopped with flows still open
exported/       detectors of the other model types, one with learned fusion weights, and one without labels
live/           a capture, in three files. sensor/ has those that the service has read
alerts/         the sink that is up to date. The second sink's alerts are in the outbox
pipeline.yaml   the manifests
expected.json   each detector's predictions on live/, and the service's alerts once it has read all
"""

import json
import shutil
import sys
import tarfile
import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path

from idscore.api.manifests import load_manifests
from idscore.api.model import ROOT
from idscore.artifacts.repository import ArtifactRepository
from idscore.detection.bundle import Bundle
from idscore.detection.fusion import LearnedFusion
from idscore.engines.local import LocalEngine
from idscore.feedback.case_expiry import expire_payloads
from idscore.stages.dataset.build import build_dataset
from idscore.stages.detector.build import build_detector
from idscore.stages.model import build_model
from idscore.stages.pipeline import build_models
from idscore.stages.tree import build_tree
from idscore.synthetic.attacks import ATTACK_GENERATORS
from idscore.synthetic.benign_traffic import EXTERNAL_CLIENTS, WORKSTATIONS, add_benign_traffic
from idscore.synthetic.demo import LIVE_ATTACKERS
from idscore.synthetic.pcap_builder import CaptureBuilder
from tests.released.stored import (
    BUCKET,
    LIVE,
    STATE,
    SteppedService,
    compute_predictions,
    mount_bucket,
    repository,
    storage,
)
from tests.service.traffic import split_capture

MANIFESTS = Path(__file__).with_name("pipeline.yaml")
START, HOUR = 1_736_154_000, 3600


def write_captures():
    benign, live = CaptureBuilder("benign", START, HOUR), CaptureBuilder("live", START + 24 * HOUR, HOUR / 2)
    add_benign_traffic(benign, activities=300)
    add_benign_traffic(live, activities=40)
    storage.write(f"{BUCKET}/train/benign.pcap", benign.to_pcap())
    for family, generate_attack in ATTACK_GENERATORS.items():
        attack = CaptureBuilder(family, START, HOUR)
        for source in attack.random.sample(WORKSTATIONS[:-1] if family == "beacon" else EXTERNAL_CLIENTS, 4):
            generate_attack(attack, source, 15)
        storage.write(f"{BUCKET}/train/{family}.pcap", attack.to_pcap())
        for _ in range(2):
            generate_attack(live, LIVE_ATTACKERS[family], 6)
    for index, part in enumerate(split_capture(live.to_pcap(), 3)):
        storage.write(f"{LIVE}/{index}.pcap", part)


def export_with_learned_fusion(bundle):
    """Export `bundle` with fixed fusion weights, because on this traffic training selects only the root."""
    assert len(bundle.scorer.models) > 1
    fusion = LearnedFusion(dict.fromkeys(bundle.scorer.models, 0.5) | {ROOT: 1.0})
    files = replace(bundle, scorer=replace(bundle.scorer, fusion=fusion)).dump()
    attempt = ArtifactRepository(storage, f"{BUCKET}/scratch").start_attempt("detectors", {}, [])
    attempt.commit(attempt.write_files(files), {}, {}).export(storage, f"{BUCKET}/exported/learned")
    return f"{BUCKET}/exported/learned"


def build_detectors():
    """Build all detectors, and return their URLs by name."""
    specs, store, engine = load_manifests([MANIFESTS]), repository, LocalEngine()
    dataset = build_dataset(specs.datasets["office"], store, engine)
    tree = build_tree(specs.trees["office"], dataset, store, engine)
    models = build_models(specs.trees["office"].model_template, tree, store)
    urls = {name: build_detector(spec, tree, models, store).url for name, spec in specs.detectors.items()}

    urls["learned"] = export_with_learned_fusion(Bundle.open(storage, urls["zscore"]))

    temporary_repository = ArtifactRepository(storage, f"{BUCKET}/scratch")
    dataset = build_dataset(specs.datasets["office"], temporary_repository, engine)
    tree, template = (
        build_tree(specs.trees["kinds"], dataset, temporary_repository, engine),
        specs.trees["kinds"].model_template,
    )
    for model_type in template.candidates:
        root = build_model(
            template.model_copy(update={"candidates": [model_type]}), ROOT, tree, None, temporary_repository
        )
        urls[model_type] = f"{BUCKET}/exported/{model_type}"
        build_detector(specs.detectors["zscore"], tree, [root], temporary_repository).export(
            storage, urls[model_type]
        )

    dataset = build_dataset(specs.datasets["unlabelled"], temporary_repository, engine)
    tree = build_tree(specs.trees["office"], dataset, temporary_repository, engine)
    models = build_models(specs.trees["office"].model_template, tree, temporary_repository)
    urls["unlabelled"] = f"{BUCKET}/exported/unlabelled"
    build_detector(specs.detectors["office"], tree, models, temporary_repository).export(
        storage, urls["unlabelled"]
    )
    return urls


def write_interrupted_service_state(bundle):
    service = SteppedService(bundle)
    service.receive_file("0.pcap")
    list(expire_payloads(storage, f"{STATE}/cases", date.max))
    service.receive_file("1.pcap")
    list(service.outbox.deliver(service.sinks[0]))


def collect_uninterrupted_alerts(bundle, live):
    with tempfile.TemporaryDirectory() as directory, mount_bucket(directory):
        shutil.copytree(live, Path(directory, "live"))
        service = SteppedService(bundle)
        service.receive_file("0.pcap")
        service.receive_file("1.pcap")
        return service.flush_alerts()[0]


def write_archive(directory, archive):
    # Sorting by name lets xz deduplicate the files that a bundle copies from its parent artifacts.
    files = sorted(
        (path for path in directory.rglob("*") if path.is_file()), key=lambda path: (path.name, path)
    )
    with tarfile.open(archive, "x:xz", preset=9) as tar:
        for path in files:
            member = tarfile.TarInfo(path.relative_to(directory).as_posix())
            member.size = path.stat().st_size
            with path.open("rb") as file:
                tar.addfile(member, file)


def create_release_archive(archive):
    if archive.exists():
        sys.exit(f"{archive} already exists; a release archive must not be regenerated")
    with tempfile.TemporaryDirectory() as directory, mount_bucket(directory):
        write_captures()
        urls = build_detectors()
        bundles = {name: Bundle.open(storage, url) for name, url in urls.items()}
        detectors = {name: {"url": urls[name], **compute_predictions(bundles[name])} for name in urls}
        write_interrupted_service_state(bundles["office"])
        alerts = collect_uninterrupted_alerts(bundles["office"], Path(directory, "live"))
        for name_to_remove in ("scratch", "train"):
            shutil.rmtree(Path(directory, name_to_remove))
        Path(directory, "expected.json").write_text(json.dumps({"detectors": detectors, "alerts": alerts}))
        shutil.copy(MANIFESTS, directory)
        write_archive(Path(directory), archive)


if __name__ == "__main__":
    create_release_archive(Path(sys.argv[1]))
