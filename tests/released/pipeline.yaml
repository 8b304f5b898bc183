# What make.py builds. Everything is small, to keep the set under 2 MB.
apiVersion: idscore.dev/v1alpha1
kind: IDSDataset
metadata: {name: office}
spec:
  storage: {url: "s3://acme/ids"}
  sources:
    - {url: "s3://acme/train/benign.pcap", label: benign}
    - {url: "s3://acme/train/beacon.pcap", label: beacon}
    - {url: "s3://acme/train/brute-force.pcap", label: brute-force}
    - {url: "s3://acme/train/port-scan.pcap", label: port-scan}
    - {url: "s3://acme/train/sql-injection.pcap", label: sql-injection}
  flows: {payloadBytes: 64}
  ngrams: {vocabulary: 128}
---
apiVersion: idscore.dev/v1alpha1
kind: ClusterTree
metadata: {name: office}
spec:
  datasetRef: {name: office}
  clusters: 2
  maxDepth: 1
  minRows: 100
  modelTemplate: {epochs: 4, budget: 20}
---
apiVersion: idscore.dev/v1alpha1
kind: Detector
metadata: {name: office}
spec:
  treeRef: {name: office}
  falsePositiveRate: 0.01
---
apiVersion: idscore.dev/v1alpha1
kind: Detector
metadata: {name: zscore}
spec:
  treeRef: {name: office}
  falsePositiveRate: 0.01
  fusion: zscore
  novelty: false
---
# The other kinds. make.py exports a detector for each candidate alone, and keeps nothing else of this tree.
apiVersion: idscore.dev/v1alpha1
kind: ClusterTree
metadata: {name: kinds}
spec:
  datasetRef: {name: office}
  method: fuzzy
  clusters: 2
  maxDepth: 1
  minRows: 100
  modelTemplate:
    candidates: [sae-elm, fuzzy, fc, cnn, lstm]
    epochs: 6
    saeElm: {codeUnits: 8, hiddenUnits: 32}
    fuzzy: {clusters: 12}
    fc: {widthPercent: 4}
    cnn: {widthPercent: 2}
    lstm: {widthPercent: 6}
---
# With no label, novelty has a second model. make.py exports this dataset's detector.
apiVersion: idscore.dev/v1alpha1
kind: IDSDataset
metadata: {name: unlabelled}
spec:
  storage: {url: "s3://acme/scratch"}
  sources: [{url: "s3://acme/train/benign.pcap"}]
  flows: {payloadBytes: 64}
  ngrams: {vocabulary: 128}
