import pytest

from idscore.api.manifests import load_manifests, load_serving_settings
from idscore.errors import InputError
from tests.tables import write_manifest


def test_relative_paths_resolve_against_manifest_and_other_groups_are_ignored(tmp_path):
    path = write_manifest(tmp_path / "office.yaml", [{"url": "a.pcap"}, {"url": "s3://acme/b"}])
    path.write_text(path.read_text() + "---\napiVersion: v1\nkind: Secret\n---\n")
    dataset = load_manifests([tmp_path]).datasets["office"]
    assert [source.url for source in dataset.sources] == [f"{tmp_path}/a.pcap", "s3://acme/b"]
    assert dataset.storage.url == f"{tmp_path}/store"
    assert load_manifests([path], store="s3://other").datasets["office"].storage.url == "s3://other"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_manifest_with_windows_encoding_loads_identically(tmp_path, encoding):
    path = write_manifest(tmp_path / "office.yaml", [{"url": "a.pcap"}])
    expected = load_manifests([path])
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert load_manifests([path]) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("minRows", "min_rows", "ClusterTree office: spec.min_rows: Extra inputs"),
        ("maxNodes: 7", "maxNodes: 0", "spec.maxNodes: Input should be greater"),
        ("datasetRef:\n    name: office", "datasetRef: {name: lab}", "needs the IDSDataset lab"),
        ("metadata:\n  name: office", "metadata: office", "not a Kubernetes manifest: metadata"),
        ("v1alpha1", "v9", "of idscore.dev/v1alpha1"),
        ("sources:", "sources: [", "not valid YAML"),
    ],
)
def test_invalid_manifest_error_names_file_and_cause(tmp_path, old, new, message):
    path = write_manifest(tmp_path / "office.yaml", [{"url": "a.pcap"}])
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"(?s)office.yaml.*{message}"):
        load_manifests([path])


def write_detector_manifest(directory, spec):
    header = "apiVersion: idscore.dev/v1alpha1\nkind: Detector\nmetadata: {name: office}\n"
    (directory / "a.yaml").write_text(f"{header}spec: {{treeRef: {{name: elsewhere}}, {spec}}}\n")
    return directory / "a.yaml"


def test_load_serving_settings_requires_one_detector_but_no_parents(tmp_path):
    path = write_detector_manifest(
        tmp_path, "inputs: [{url: in}], sinks: [{url: '-'}, {url: 'https://siem.example'}]"
    )
    serving = load_serving_settings(path)
    urls = [input_or_sink.url for input_or_sink in (*serving.inputs, *serving.sinks)]
    assert urls == [f"{tmp_path}/in", "-", "https://siem.example"]
    path.write_text("apiVersion: v1\nkind: Secret\n")
    with pytest.raises(InputError, match="expected one Detector, but found none"):
        load_serving_settings(path)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("{name: a, until: 2030-01-01T00:00:00Z}", "would hide everything"),
        ("{name: a, ports: [1]}, {name: a, ports: [2]}", "duplicate rule name 'a'"),
        ("{name: a, sources: [10.0.0.256]}", "sources.0: .*10.0.0.256"),
        ("{name: a, destinations: ['2001:db8::1/32']}", "host bits set"),
        ("{name: a, ports: [1], until: 2030-01-01T00:00:00}", "its zone"),
        ("{name: a, ports: [1], until: 2030-01-01}", "its zone"),
        ("{name: a, ports: [1], until: 20300101}", "its zone"),
        ("{name: a, ports: [1], until: 01/02/2030}", "its zone"),
    ],
)
def test_invalid_suppression_rule_is_rejected(tmp_path, rules, message):
    with pytest.raises(InputError, match=f"spec.suppress.*{message}"):
        load_serving_settings(write_detector_manifest(tmp_path, f"suppress: [{rules}]"))
