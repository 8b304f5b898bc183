"""Fills numba's cache at build time by doing, on synthetic traffic, what the pods will do."""

import subprocess
from pathlib import Path

import numpy as np

import idscore
from idscore.api.dataset import NgramSettings
from idscore.api.sources import ReaderSettings, SourceSpec
from idscore.features.ngrams.counting import NgramCounter
from idscore.features.ngrams.ngram_spec import build_ngram_specs
from idscore.features.ngrams.vocabulary import Vocabulary
from idscore.ingest.sources.base import BytesChunk
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import RecordReader, read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import TOKENS
from idscore.storage.router import Storage
from idscore.synthetic.demo import write_demo

write_demo(Path())
sources = [f"{path.stem}={path}" for path in sorted(Path("train").iterdir())]
subprocess.run(["idscore", "train", *sources, "--out", "model"], check=True)
subprocess.run(["idscore", "detect", "model", "live.pcap"], check=True, stdout=subprocess.DEVNULL)

# Forests use a kernel with narrower bitsets for small batches.
idscore.load("model").score(idscore.flows("live.pcap")[:1])

# Tables, text logs and labelsFrom use separate compiled kernels.
Path("table.csv").write_text("dst_port,state,label\n80,SF,benign\n22,S0,scan\n")
Path("auth.log").write_text("Jul  1 10:00:00 gate sshd[1]: Connection closed\n")
source = SourceSpec(url="table.csv", labels_from="table.csv")
entries = resolve_inputs(Storage(), ["table.csv", "auth.log"])
*_, lines = read_batches(Storage(), entries, ReaderSettings(), ReadStatistics(), source)

# The n-gram scan is compiled for each number of n-gram specs, and host data uses a different number.
specs = build_ngram_specs(TOKENS, NgramSettings())
counter = NgramCounter(specs[0])
counter.add(lines[TOKENS], np.zeros(len(lines), bool))
Vocabulary.from_candidates(dict.fromkeys(specs, counter.select_candidates(1)), 1).match_ngrams(lines)

# Only the service takes snapshots.
reader, restored_reader = (RecordReader(Storage(), ReaderSettings(), ReadStatistics()) for _ in range(2))
list(reader.read([BytesChunk("live.pcap", Path("live.pcap").read_bytes())]))
restored_reader.restore(reader.take_snapshot())
list(restored_reader.finish())
