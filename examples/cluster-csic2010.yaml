# A small pipeline over the CSIC 2010 web attacks (Spanish National Research Council), sized for one node.
# The cluster test applies this file. Put the captures in the bucket, and set your own endpoint.
apiVersion: idscore.dev/v1alpha1
kind: IDSDataset
metadata: {name: web}
spec:
  storage:
    url: s3://ids/artifacts
    endpoint: https://minio.example.org
    secretRef: {name: store}
  sources:
    - {url: s3://ids/captures/train-benign.pcap.gz, label: benign}
    - {url: s3://ids/captures/train-attack.pcap.gz, label: web-attack}
  ngrams: {vocabulary: 4096}
  spark: {executors: 1, cpu: 500m, memory: 2Gi}
---
apiVersion: idscore.dev/v1alpha1
kind: ClusterTree
metadata: {name: web}
spec:
  datasetRef: {name: web}
  clusters: 2
  maxNodes: 3
  spark: {executors: 1, cpu: 500m, memory: 2Gi}
  modelTemplate:
    epochs: 4
    gpus: 0   # 1 trains each model on a GPU
    resources: {cpu: 500m, memory: 2Gi}
---
apiVersion: idscore.dev/v1alpha1
kind: Detector
metadata: {name: web}
spec:
  treeRef: {name: web}
  resources: {cpu: 100m, memory: 2Gi}
  inputs: [{url: s3://ids/sensors/}]
  sinks: [{url: s3://ids/alerts/, format: eve}]
  flushAfter: 5
