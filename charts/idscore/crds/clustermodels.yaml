# Generated from idscore/api by `python -m idsoperator.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustermodels.idscore.dev
spec:
  group: idscore.dev
  names:
    kind: ClusterModel
    plural: clustermodels
    singular: clustermodel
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
    - name: Node
      type: string
      jsonPath: .spec.node
    - name: Rows
      type: integer
      jsonPath: .status.summary.rows
    - name: Model
      type: string
      jsonPath: .status.summary.model
    - name: GPUs
      type: integer
      jsonPath: .spec.gpus
    - name: Device
      type: string
      jsonPath: .status.summary.device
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
        description: The model of one node of a tree.
        required:
        - spec
        properties:
          spec:
            description: The desired state.
            required:
            - treeRef
            - node
            type: object
            properties:
              suspend:
                description: 'On a cluster, start no new work. Running work finishes, and a running service continues.
                  Default: false.'
                type: boolean
              deletionPolicy:
                description: 'On a cluster, whether deleting the resource removes the artifacts that only it uses.
                  Sources, sinks and a Detector''s state are always retained. Default: "Retain".'
                enum:
                - Retain
                - Delete
                type: string
              deadline:
                description: 'On a cluster, the build timeout in seconds, counted from when a node accepts the pod.
                  Default: 86400.'
                maximum: 2592000
                minimum: 1
                type: integer
              candidates:
                description: 'The model types that each node trains, and selects from on its validation rows. Default:
                  ["network", "content", "boosted"].'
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
                description: 'Training budget that a node''s candidates share, in billions of multiply-adds. Default:
                  2000.'
                minimum: 1
                type: integer
              selection:
                description: Feature selection.
                type: object
                properties:
                  method:
                    description: 'How the root node selects the behavioural features. Default: "information-gain".'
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
                    description: 'Maximum number of selected features. Unset: determined by the method.'
                  pack:
                    description: 'For ''wolves'': the number of feature sets evaluated in each round. Default: 10.'
                    maximum: 100
                    minimum: 3
                    type: integer
                  rounds:
                    description: 'For ''wolves'': the maximum number of search rounds. Default: 25.'
                    maximum: 1000
                    minimum: 1
                    type: integer
              saeElm:
                description: 'The candidate `sae-elm`: autoencoder and ELM.'
                type: object
                properties:
                  codeUnits:
                    description: 'Width of the autoencoder''s code. Default: 64.'
                    maximum: 1024
                    minimum: 1
                    type: integer
                  sparsity:
                    description: 'Target mean activation of the code units. Default: 0.25.'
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
                description: 'The candidate `fuzzy`: fuzzy c-means.'
                type: object
                properties:
                  clusters:
                    description: 'Maximum number of clusters. Each cluster has one label. Default: 64.'
                    maximum: 256
                    minimum: 2
                    type: integer
                  fuzzifier:
                    description: 'Higher values give softer memberships. Default: 1.2.'
                    maximum: 4
                    minimum: 1.01
                    type: number
              fc:
                description: 'The candidate `fc`: fully connected layers.'
                type: object
                properties:
                  widthPercent:
                    description: 'Neurons or filters in each layer, as a percentage of the number in the paper.
                      Default: 100.'
                    maximum: 100
                    minimum: 1
                    type: integer
                  configuration:
                    description: '1 and 2 have 8 layers, 3 and 4 have 12, 5 and 6 have 16. Default: 1.'
                    maximum: 6
                    minimum: 1
                    type: integer
              cnn:
                description: 'The candidate `cnn`: convolutions.'
                type: object
                properties:
                  widthPercent:
                    description: 'Neurons or filters in each layer, as a percentage of the number in the paper.
                      Default: 100.'
                    maximum: 100
                    minimum: 1
                    type: integer
                  configuration:
                    description: '1, 2 and 3 have 3, 9 and 15 convolutional layers. Default: 1.'
                    maximum: 3
                    minimum: 1
                    type: integer
                  searchTrials:
                    description: 'If above 0, a firefly search evaluates this many CNNs instead of `configuration`.
                      Default: 0.'
                    maximum: 500
                    minimum: 0
                    type: integer
              lstm:
                description: 'The candidate `lstm`: recurrent layers.'
                type: object
                properties:
                  widthPercent:
                    description: 'Neurons or filters in each layer, as a percentage of the number in the paper.
                      Default: 100.'
                    maximum: 100
                    minimum: 1
                    type: integer
                  configuration:
                    description: '1 is one layer of 128 cells, and 2 is two layers of 256. Default: 1.'
                    maximum: 2
                    minimum: 1
                    type: integer
              epochs:
                description: 'Number of training epochs of a network. Default: 12.'
                maximum: 1000
                minimum: 1
                type: integer
              seed:
                description: 'Random seed for initial weights and batches. Default: 0.'
                minimum: 0
                type: integer
                maximum: 2147483648
                exclusiveMaximum: true
              gpus:
                description: '1 requests an nvidia.com/gpu for each training pod. Default: 0.'
                maximum: 1
                minimum: 0
                type: integer
              resources:
                description: The size of each training pod.
                type: object
                properties:
                  cpu:
                    description: 'CPU request of each pod, such as 2 or 500m. Default: "1".'
                    pattern: ^([1-9][0-9]{0,2}|[1-9][0-9]{0,5}m)$
                    type: string
                  memory:
                    description: 'Memory request and limit of each pod, such as 4Gi or 1536Mi. Default: "4Gi".'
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
                  description: A Kubernetes toleration of a node taint.
                  required:
                  - key
                  type: object
                  x-kubernetes-validations:
                  - message: the operator Exists takes no value
                    rule: self.?operator.orValue('') != 'Exists' || !has(self.value) || self.value == ''
                  properties:
                    key:
                      description: The taint's key. The administrator must allow this key.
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
              treeRef:
                description: The ClusterTree that the node belongs to.
                required:
                - name
                type: object
                properties:
                  name:
                    description: The name of an object in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
              node:
                description: '''root'', or a path of child indices such as 2-0.'
                pattern: ^(root|[0-9]{1,2}(-[0-9]{1,2}){0,7})$
                type: string
          status:
            description: The state that the operator last observed.
            type: object
            properties:
              observedGeneration:
                description: 'The generation of the spec that was last reconciled. Default: -1.'
                type: integer
              conditions:
                description: Ready, Reconciling and Stalled.
                type: array
                items:
                  description: A Kubernetes status condition.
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
                      description: Exactly one is true. Stalled requires manual action.
                      enum:
                      - Ready
                      - Reconciling
                      - Stalled
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: The state in one word.
                      type: string
                    message:
                      description: The state in a sentence, with any action to take.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition describes.
                      type: integer
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      type: string
                      format: date-time
              blockedSince:
                type: string
                format: date-time
                nullable: true
                description: Since when a possibly transient problem has blocked the resource.
              runKey:
                type: string
                nullable: true
                description: A hash of the spec, parents and storage that produced the summary.
              storage:
                description: Where the summary's artifact is stored.
                required:
                - url
                type: object
                properties:
                  url:
                    description: 'The artifact location: s3://bucket/prefix, az://container/prefix, or a local directory.'
                    minLength: 1
                    type: string
                  endpoint:
                    pattern: ^https?://[^/@?#]+(/[a-z0-9]+)?/?$
                    type: string
                    nullable: true
                    description: 'The server for `url` and for the pipeline''s other URLs of the same scheme: the
                      S3 server, or the Azure account''s blob URL. Unset: Amazon S3, or the account on Azure''s
                      public cloud.'
                  region:
                    type: string
                    nullable: true
                    description: 'The S3 region. Unset: the region is requested from the server.'
                  secretRef:
                    description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or, for az://, with AZURE_STORAGE_ACCOUNT
                      and either AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Local runs read these from the environment.
                    required:
                    - name
                    type: object
                    properties:
                      name:
                        description: The name of an object in the same namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    nullable: true
                nullable: true
              summary:
                description: The last run that succeeded.
                required:
                - rows
                - model
                - device
                - validationLoss
                type: object
                properties:
                  artifact:
                    pattern: ^(datasets|trees|models|detectors)/[0-9a-f]{16}/manifest-[0-9a-f]{16}\.json$
                    type: string
                    nullable: true
                    description: The manifest's path, relative to the storage URL.
                  warnings:
                    description: Warnings from the run.
                    maxItems: 5
                    type: array
                    items:
                      maxLength: 300
                      type: string
                  rows:
                    description: Number of training rows in the node.
                    type: integer
                  unusedRows:
                    type: integer
                    nullable: true
                    description: Training and validation rows excluded from the node's sample to limit memory.
                  model:
                    description: The selected model types.
                    maxLength: 300
                    type: string
                  device:
                    description: 'The training device: cpu, or the GPU''s name.'
                    maxLength: 300
                    type: string
                  validationLoss:
                    description: Cross-entropy on the node's validation rows.
                    type: number
                  resumed:
                    maxLength: 300
                    type: string
                    nullable: true
                    description: What was restored from an earlier pod's checkpoints.
                nullable: true
              retention:
                description: Garbage collection of superseded artifacts.
                type: object
                properties:
                  pendingSince:
                    type: string
                    format: date-time
                    nullable: true
                    description: When the resource last superseded an artifact, if no garbage collection has finished
                      since.
                  message:
                    type: string
                    nullable: true
                    description: What the last garbage collection removed, or why it failed.
                nullable: true
            default:
              observedGeneration: -1
