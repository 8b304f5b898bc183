images:
  # Required: where you pushed idscore-operator, idscore-spark, idscore-trainer and idscore-service.
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. They must exist in the operator's namespace and in every tenant's.
  pullSecrets: []

operator:
  # One works, and the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

tenants:
  # For each tenant. The annotation limits.idscore.dev/NAME on a Namespace overrides one.
  limits:
    # Training Jobs at once.
    parallelTraining: 4
    # Of one pod.
    maxCpu: "16"
    maxMemory: 64Gi
    maxGpus: 1
    # Of one Spark application, and of one Detector.
    maxExecutors: 16
    maxReplicas: 8
    # IDSDatasets, ClusterTrees and Detectors, of each kind; and ClusterModels, of which a tree makes up to maxNodes.
    maxResources: 20
    maxModels: 400
    # Of the Job that removes superseded artifacts.
    sweepMemory: 512Mi
    # The taints that a modelTemplate may tolerate.
    tolerationKeys: [nvidia.com/gpu]
    # Any of these holds all the namespace's pods, through a ResourceQuota:
    # totalCpu: 64
    # totalMemory: 256Gi
    # totalGpus: 2
  network:
    # Network policies for idscore's pods.
    enabled: true
    # Its pods may scrape Detectors. Empty: none.
    monitoringNamespace: monitoring
    # NetworkPolicy peers that may call Detectors, besides the tenant's own pods.
    scoringFrom: []
    # Out of reach, besides cloud metadata addresses. Put the cluster's pod ranges here.
    deniedCidrs: []
    # How Spark drivers reach the API server. No ranges: these ports at any address.
    apiServerCidrs: []
    apiServerPorts: [443, 6443]
    # More NetworkPolicy egress rules.
    extraEgress: []

admission:
  # Holds the operator and the Spark drivers to tenant namespaces, and to this chart's images and accounts.
  enabled: true

monitoring:
  # A PodMonitor for every Detector's pods, and alert rules. auto: if the Prometheus Operator's API exists.
  enabled: auto
  # For both, so that your Prometheus selects them. kube-prometheus-stack wants release: <its name>.
  labels: {}
