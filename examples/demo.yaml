# The pipeline of `make demo`, on its synthetic captures. Relative URLs start at this file's folder.
#
#   python -m idscore.synthetic build/demo/synthetic
#   idscore run examples/demo.yaml
apiVersion: idscore.dev/v1alpha1
kind: IDSDataset
metadata: {name: synthetic}
spec:
  storage: {url: ../build/demo/store}
  sources:
    - {url: ../build/demo/synthetic/train/benign.pcap, label: benign}
    - {url: ../build/demo/synthetic/train/beacon.pcap, label: beacon}
    - {url: ../build/demo/synthetic/train/brute-force.pcap, label: brute-force}
    - {url: ../build/demo/synthetic/train/port-scan.pcap, label: port-scan}
    - {url: ../build/demo/synthetic/train/sql-injection.pcap, label: sql-injection}
---
apiVersion: idscore.dev/v1alpha1
kind: ClusterTree
metadata: {name: synthetic}
spec:
  datasetRef: {name: synthetic}
---
apiVersion: idscore.dev/v1alpha1
kind: Detector
metadata: {name: synthetic}
spec:
  treeRef: {name: synthetic}
