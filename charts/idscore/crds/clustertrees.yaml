# Generated from idscore/api by `python -m idsoperator.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustertrees.idscore.dev
spec:
  group: idscore.dev
  names:
    kind: ClusterTree
    plural: clustertrees
    singular: clustertree
    categories:
    - idscore
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: State
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Nodes
      type: integer
      jsonPath: .status.summary.nodes
    - name: Depth
      type: integer
      jsonPath: .status.summary.depth
    - name: Models
      type: string
      jsonPath: .status.models
    - name: Devices
      type: string
      jsonPath: .status.devices
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A dataset's training rows, clustered into a tree. It makes the ClusterModels.
        required:
        - spec
        properties:
          spec:
            required:
            - datasetRef
            type: object
            properties:
              engine:
                description: 'On a cluster, ''spark'' builds it in a SparkApplication. ''local'' builds the same
                  artifact in one Job, and needs no Spark Operator. Default: "spark".'
                enum:
                - spark
                - local
                type: string
              spark:
                type: object
                x-kubernetes-validations:
                - message: a Spark pod needs at least 1Gi of memory
                  rule: '!has(self.memory) || !quantity(self.memory).isLessThan(quantity(''1024Mi''))'
                description: 'For the engine spark: its pods.'
                properties:
                  cpu:
                    description: 'CPU request of each pod, as 2 or 500m. Default: "1".'
                    pattern: ^([1-9][0-9]{0,2}|[1-9][0-9]{0,5}m)$
                    type: string
                  memory:
                    description: 'Memory request and limit of each pod, as 4Gi or 1536Mi. Default: "4Gi".'
                    pattern: ^([1-9][0-9]{0,2}Gi|[1-9][0-9]{0,5}Mi)$
                    type: string
                  executors:
                    description: 'Number of executor pods. Default: 2.'
                    maximum: 256
                    minimum: 1
                    type: integer
              resources:
                type: object
                description: 'For the engine local: its pod''s size.'
                properties:
                  cpu:
                    description: 'CPU request of each pod, as 2 or 500m. Default: "1".'
                    pattern: ^([1-9][0-9]{0,2}|[1-9][0-9]{0,5}m)$
                    type: string
                  memory:
                    description: 'Memory request and limit of each pod, as 4Gi or 1536Mi. Default: "4Gi".'
                    pattern: ^([1-9][0-9]{0,2}Gi|[1-9][0-9]{0,5}Mi)$
                    type: string
              suspend:
                description: 'On a cluster, start nothing new. Work under way ends as usual, and what serves stays.
                  Default: false.'
                type: boolean
              deletionPolicy:
                description: 'On a cluster, whether deleting it removes the artifacts that it alone uses. Sources,
                  sinks and a Detector''s state always stay. Default: "Retain".'
                enum:
                - Retain
                - Delete
                type: string
              deadline:
                description: 'On a cluster, seconds that a pod may take to build it, once a node has taken the pod.
                  Default: 86400.'
                maximum: 2592000
                minimum: 1
                type: integer
              datasetRef:
                required:
                - name
                type: object
                description: The IDSDataset to cluster.
                properties:
                  name:
                    description: An object in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
              method:
                description: 'How every level is clustered: by k-means, or by fuzzy c-means. Default: "kmeans".'
                enum:
                - kmeans
                - fuzzy
                type: string
              fuzzifier:
                description: 'For fuzzy c-means: higher gives softer memberships. Default: 1.2.'
                maximum: 4
                minimum: 1.01
                type: number
              clusters:
                description: 'Clusters directly below the root. Default: 6.'
                maximum: 64
                minimum: 1
                type: integer
              maxDepth:
                description: 'Levels below the root. 0 is the root alone. Default: 3.'
                maximum: 8
                minimum: 0
                type: integer
              maxNodes:
                description: 'Most nodes, the root included. Default: 16.'
                maximum: 128
                minimum: 1
                type: integer
              purity:
                description: 'A cluster less pure than this, classes balanced, is split. Default: 0.95.'
                maximum: 1
                minimum: 0.5
                type: number
              minRows:
                description: 'Fewest distinct training rows in a cluster. Default: 500.'
                minimum: 2
                type: integer
              seed:
                description: 'Decides the first centres. Default: 0.'
                minimum: 0
                type: integer
                maximum: 2147483648
                exclusiveMaximum: true
              modelTemplate:
                type: object
                description: The ClusterModel made for the root and for each mixed node.
                properties:
                  deadline:
                    description: 'On a cluster, seconds that a pod may take to build it, once a node has taken the
                      pod. Default: 86400.'
                    maximum: 2592000
                    minimum: 1
                    type: integer
                  candidates:
                    description: 'The kinds of model that each node trains, and chooses among on its validation
                      rows. Default: ["network", "content", "boosted"].'
                    maxItems: 8
                    minItems: 1
                    type: array
                    items:
                      enum:
                      - boosted
                      - cnn
                      - content
                      - fc
                      - fuzzy
                      - lstm
                      - network
                      - sae-elm
                      type: string
                  budget:
                    description: 'Billions of multiply-adds that a node''s candidates share in training. Default:
                      2000.'
                    minimum: 1
                    type: integer
                  selection:
                    type: object
                    description: Feature selection.
                    properties:
                      method:
                        description: 'How the root chooses the behavioural features. Default: "information-gain".'
                        enum:
                        - all
                        - information-gain
                        - forest
                        - wolves
                        type: string
                      keep:
                        minimum: 1
                        type: integer
                        nullable: true
                        description: 'Most features kept. Unset: the method decides.'
                      pack:
                        description: 'For wolves: sets of features tried a round. Default: 10.'
                        maximum: 100
                        minimum: 3
                        type: integer
                      rounds:
                        description: 'For wolves: most rounds of the search. Default: 25.'
                        maximum: 1000
                        minimum: 1
                        type: integer
                  saeElm:
                    type: object
                    description: For the candidate sae-elm.
                    properties:
                      codeUnits:
                        description: 'Width of the autoencoder''s code. Default: 64.'
                        maximum: 1024
                        minimum: 1
                        type: integer
                      sparsity:
                        description: 'Mean activation that code units aim at. Default: 0.25.'
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                        maximum: 1
                        exclusiveMaximum: true
                      hiddenUnits:
                        description: 'Width of the random layer. Default: 512.'
                        maximum: 4096
                        minimum: 1
                        type: integer
                  fuzzy:
                    type: object
                    description: For the candidate fuzzy.
                    properties:
                      clusters:
                        description: 'Most clusters, each with one label. Default: 64.'
                        maximum: 256
                        minimum: 2
                        type: integer
                      fuzzifier:
                        description: 'Higher gives softer memberships. Default: 1.2.'
                        maximum: 4
                        minimum: 1.01
                        type: number
                  fc:
                    type: object
                    description: 'The candidate `fc`: fully connected layers.'
                    properties:
                      widthPercent:
                        description: 'Each layer''s neurons or filters, as a share of the paper''s. Default: 100.'
                        maximum: 100
                        minimum: 1
                        type: integer
                      configuration:
                        description: '1 and 2 have 8 layers, 3 and 4 have 12, 5 and 6 have 16. Default: 1.'
                        maximum: 6
                        minimum: 1
                        type: integer
                  cnn:
                    type: object
                    description: 'The candidate `cnn`: convolutions.'
                    properties:
                      widthPercent:
                        description: 'Each layer''s neurons or filters, as a share of the paper''s. Default: 100.'
                        maximum: 100
                        minimum: 1
                        type: integer
                      configuration:
                        description: '1, 2 and 3 have 3, 9 and 15 convolutional layers. Default: 1.'
                        maximum: 3
                        minimum: 1
                        type: integer
                      searchTrials:
                        description: 'Above 0, a firefly search tries this many CNNs in place of `configuration`.
                          Default: 0.'
                        maximum: 500
                        minimum: 0
                        type: integer
                  lstm:
                    type: object
                    description: 'The candidate `lstm`: recurrent layers.'
                    properties:
                      widthPercent:
                        description: 'Each layer''s neurons or filters, as a share of the paper''s. Default: 100.'
                        maximum: 100
                        minimum: 1
                        type: integer
                      configuration:
                        description: '1 is one layer of 128 cells, and 2 is two layers of 256. Default: 1.'
                        maximum: 2
                        minimum: 1
                        type: integer
                  epochs:
                    description: 'Passes of a network over the training rows. Default: 12.'
                    maximum: 1000
                    minimum: 1
                    type: integer
                  seed:
                    description: 'Decides initial weights and batches. Default: 0.'
                    minimum: 0
                    type: integer
                    maximum: 2147483648
                    exclusiveMaximum: true
                  gpus:
                    description: '1 asks for an nvidia.com/gpu for each training pod. Default: 0.'
                    maximum: 1
                    minimum: 0
                    type: integer
                  resources:
                    type: object
                    description: The size of each training pod.
                    properties:
                      cpu:
                        description: 'CPU request of each pod, as 2 or 500m. Default: "1".'
                        pattern: ^([1-9][0-9]{0,2}|[1-9][0-9]{0,5}m)$
                        type: string
                      memory:
                        description: 'Memory request and limit of each pod, as 4Gi or 1536Mi. Default: "4Gi".'
                        pattern: ^([1-9][0-9]{0,2}Gi|[1-9][0-9]{0,5}Mi)$
                        type: string
                  nodeSelector:
                    description: Labels that a node must have to run a training pod.
                    maxProperties: 16
                    type: object
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                  tolerations:
                    description: Taints that training pods tolerate.
                    maxItems: 16
                    type: array
                    items:
                      required:
                      - key
                      type: object
                      x-kubernetes-validations:
                      - message: the operator Exists takes no value
                        rule: self.?operator.orValue('') != 'Exists' || !has(self.value) || self.value == ''
                      properties:
                        key:
                          description: The taint's key. It must be one that the administrator allows.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: 'Exists tolerates the key with any value. Default: "Equal".'
                          enum:
                          - Equal
                          - Exists
                          type: string
                        value:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          type: string
                          nullable: true
                          description: 'For Equal: the taint''s value.'
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                          nullable: true
                          description: 'The taint''s effect. Unset: any.'
            description: What you want.
          status:
            type: object
            properties:
              observedGeneration:
                description: 'The generation of the spec last acted on. Default: -1.'
                type: integer
              conditions:
                description: Ready, Reconciling and Stalled.
                type: array
                items:
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: Exactly one is true. Stalled needs a person to act.
                      enum:
                      - Ready
                      - Reconciling
                      - Stalled
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: The state in one word.
                      type: string
                    message:
                      description: The state in a sentence, with what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      type: integer
                    lastTransitionTime:
                      description: When its status last changed.
                      type: string
                      format: date-time
              blockedSince:
                type: string
                format: date-time
                nullable: true
                description: Since when something that may pass has held it up.
              runKey:
                type: string
                nullable: true
                description: A hash of the spec, parents and storage that the summary was made from.
              storage:
                required:
                - url
                type: object
                properties:
                  url:
                    description: 'Where artifacts go: s3://bucket/prefix, az://container/prefix, or a local folder.'
                    minLength: 1
                    type: string
                  endpoint:
                    pattern: ^https?://[^/@?#]+(/[a-z0-9]+)?/?$
                    type: string
                    nullable: true
                    description: 'The server of `url`, and of the pipeline''s other URLs of the same scheme: the
                      S3 server, or the Azure account''s blob URL. Unset: Amazon S3, or the account on Azure''s
                      public cloud.'
                  region:
                    type: string
                    nullable: true
                    description: 'The S3 region. Unset: the server is asked.'
                  secretRef:
                    required:
                    - name
                    type: object
                    properties:
                      name:
                        description: An object in the same namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    nullable: true
                    description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or, for az://, with AZURE_STORAGE_ACCOUNT
                      and either AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Local runs read these from the environment.
                nullable: true
                description: Where the summary's artifact lies.
              summary:
                required:
                - nodes
                - depth
                - modelNodes
                type: object
                properties:
                  artifact:
                    pattern: ^(datasets|trees|models|detectors)/[0-9a-f]{16}/manifest-[0-9a-f]{16}\.json$
                    type: string
                    nullable: true
                    description: Its manifest, below the storage URL.
                  warnings:
                    description: What deserves a look.
                    maxItems: 5
                    type: array
                    items:
                      maxLength: 300
                      type: string
                  nodes:
                    description: Nodes, the root included.
                    type: integer
                  depth:
                    description: Levels below the root.
                    type: integer
                  modelNodes:
                    description: The nodes that get a model, the root first.
                    maxItems: 128
                    type: array
                    items:
                      pattern: ^(root|[0-9]{1,2}(-[0-9]{1,2}){0,7})$
                      type: string
                nullable: true
                description: The last run that succeeded.
              retention:
                type: object
                properties:
                  pendingSince:
                    type: string
                    format: date-time
                    nullable: true
                    description: When it last superseded an artifact, if no sweep has ended since.
                  message:
                    type: string
                    nullable: true
                    description: What the last sweep removed, or why it failed.
                nullable: true
                description: The removal of superseded work.
              models:
                type: string
                nullable: true
                description: ClusterModels trained and wanted, as 3/4.
              devices:
                type: string
                nullable: true
                description: What trained them.
            description: What the operator has seen.
            default:
              observedGeneration: -1
