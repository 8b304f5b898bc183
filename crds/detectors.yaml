# Generated from idscore/api by `python -m idsoperator.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: detectors.idscore.dev
spec:
  group: idscore.dev
  names:
    kind: Detector
    plural: detectors
    singular: detector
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
    - name: Recall
      type: string
      jsonPath: .status.recall
    - name: FP-Rate
      type: string
      jsonPath: .status.falsePositives
    - name: Serving
      type: string
      jsonPath: .status.serving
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
        description: A tree's models fused into a bundle, and the service that runs it.
        required:
        - spec
        properties:
          spec:
            description: The desired state.
            required:
            - treeRef
            type: object
            properties:
              inputs:
                description: The locations that the service reads traffic from.
                maxItems: 64
                type: array
                items:
                  required:
                  - url
                  type: object
                  properties:
                    url:
                      description: A prefix or directory that sensors write files to. The files directly in it are
                        one stream, and each subdirectory is another.
                      minLength: 1
                      type: string
                      maxLength: 2048
                      x-kubernetes-validations:
                      - rule: self.matches('^(s3|az)://')
                        message: on a cluster, give a store's URL, as s3://bucket/prefix or az://container/prefix
              sinks:
                description: The destinations for alerts. The default is standard output.
                maxItems: 16
                type: array
                items:
                  required:
                  - url
                  type: object
                  properties:
                    url:
                      description: A prefix or directory for alerts, a webhook's http(s) URL, or - for standard
                        output.
                      minLength: 1
                      type: string
                      maxLength: 2048
                      x-kubernetes-validations:
                      - rule: self == '-' || self.matches('^(s3|az|(?i:https?))://')
                        message: on a cluster, give a store's URL, a webhook's http(s) URL, or - for standard output
                    format:
                      description: 'The alert format. eve is Suricata''s EVE, one alert a line. Default: "eve".'
                      type: string
                      enum:
                      - eve
                    secretRef:
                      description: 'For a webhook: a Secret whose key ''authorization'' holds that header''s value.'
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
              incidentWindow:
                description: 'Seconds of traffic in which one source''s alerts of one family are one incident. Default:
                  300.'
                maximum: 86400
                minimum: 1
                type: integer
              flushAfter:
                maximum: 86400
                minimum: 1
                type: integer
                nullable: true
                description: Seconds without a new file after which a stream's open flows and incidents end. The
                  default is 1.5 times the recent interval between its files, and at least 90.
              suppress:
                description: A record that matches every field of a rule creates no incident.
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: two rules share a name
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
                items:
                  description: A rule that suppresses the records that match all of its conditions.
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: 'it would hide everything: give sources, destinations, ports or families'
                    rule: (has(self.sources) && size(self.sources) > 0) || (has(self.destinations) && size(self.destinations)
                      > 0) || (has(self.ports) && size(self.ports) > 0) || (has(self.families) && size(self.families)
                      > 0)
                  properties:
                    name:
                      description: The name under which the count of suppressed records is reported.
                      maxLength: 63
                      minLength: 1
                      type: string
                    sources:
                      description: Addresses or CIDR ranges that opened the connection.
                      maxItems: 256
                      type: array
                      items:
                        maxLength: 49
                        minLength: 2
                        type: string
                    destinations:
                      description: Addresses or CIDR ranges of the connection's destination.
                      maxItems: 256
                      type: array
                      items:
                        maxLength: 49
                        minLength: 2
                        type: string
                    ports:
                      description: Destination ports.
                      maxItems: 256
                      type: array
                      items:
                        maximum: 65535
                        minimum: 0
                        type: integer
                    families:
                      description: Attack families, including anomaly. Case and punctuation are ignored.
                      maxItems: 64
                      type: array
                      items:
                        type: string
                    until:
                      type: string
                      format: date-time
                      nullable: true
                      description: Traffic that ends after this time alerts again. A time zone is required.
              showPayloads:
                description: 'Let alerts and the report show payloads and unknown text, which can hold secrets.
                  Default: false.'
                type: boolean
              casePayloadDays:
                description: 'Days after which cases lose their payloads, unless a training has used their verdict.
                  Default: 90.'
                maximum: 36500
                minimum: 1
                type: integer
              pollInterval:
                description: 'Seconds between listings of the inputs. Default: 2.'
                maximum: 300
                minimum: 1
                type: integer
              http:
                type: object
                description: Scoring over HTTP.
                properties:
                  tokenSecretRef:
                    description: 'A Secret with IDSCORE_TOKEN, the bearer token that callers must send. Unset: HTTP
                      scoring is off. Local runs read it from the environment.'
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
                  replicas:
                    description: 'Pods that score over HTTP. Default: 1.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  maxRequestBytes:
                    description: 'The maximum size of a request body. Default: 33554432.'
                    maximum: 1073741824
                    minimum: 1024
                    type: integer
                  maxRecords:
                    description: 'The maximum number of records in a request. Default: 100000.'
                    maximum: 10000000
                    minimum: 1
                    type: integer
                  maxConcurrentRequests:
                    description: 'Further concurrent requests receive status 429. Default: 8.'
                    maximum: 256
                    minimum: 1
                    type: integer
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
              treeRef:
                description: The ClusterTree whose models are fused.
                required:
                - name
                type: object
                properties:
                  name:
                    description: The name of an object in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
              falsePositiveRate:
                description: 'Fraction of benign records that may alert. Default: 0.001.'
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 1
                exclusiveMaximum: true
              fusion:
                description: 'How the models on a row''s tree path are combined. ''zscore'' is the rule of BDHDLS.
                  Default: "learned".'
                enum:
                - learned
                - zscore
                type: string
              novelty:
                description: 'Include the distance from normal traffic in the score, to detect unknown attacks.
                  Default: true.'
                type: boolean
              gate:
                description: The criteria that a new model must meet before it is served.
                type: object
                properties:
                  enabled:
                    description: 'If false, every new model is served immediately. Default: true.'
                    type: boolean
                  recallLoss:
                    description: 'Maximum fraction of the attacks detected by the serving model that the new model
                      may miss, beyond sampling error. Default: 0.02.'
                    maximum: 1
                    minimum: 0
                    type: number
                  familyRecallLoss:
                    description: 'The same limit for any single attack family or type of synthetic attack. Default:
                      0.2.'
                    maximum: 1
                    minimum: 0
                    type: number
                  extraFalsePositives:
                    description: 'Maximum increase in false positives, beyond sampling error, in multiples of falsePositiveRate.
                      Default: 1.'
                    maximum: 1000
                    minimum: 0
                    type: number
              version:
                pattern: ^[0-9a-f]{16}$
                type: string
                nullable: true
                description: 'On a cluster, serve this version regardless of the gate: a version in status.history,
                  or the newest. Unset: the newest model is served once it passes the gate against the serving model.'
              seed:
                description: 'Random seed for the centroids of normal traffic. Default: 0.'
                minimum: 0
                type: integer
                maximum: 2147483648
                exclusiveMaximum: true
              resources:
                description: The size of the Detector's pods.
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
                description: The newest model, serving or not.
                required:
                - version
                - threshold
                - falsePositiveRate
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
                  version:
                    description: The model version, as in alerts.
                    pattern: ^[0-9a-f]{16}$
                    type: string
                  gate:
                    description: The gate's result. Unset if there was no other model to compare with.
                    required:
                    - passed
                    - against
                    - reason
                    type: object
                    properties:
                      passed:
                        description: Whether the new model may serve.
                        type: boolean
                      against:
                        description: The version that the new model was compared with.
                        pattern: ^[0-9a-f]{16}$
                        type: string
                      reason:
                        description: The compared metrics and their interpretation.
                        maxLength: 900
                        type: string
                    nullable: true
                  threshold:
                    description: A record alerts if its score is above this value.
                    type: number
                  recall:
                    type: number
                    nullable: true
                    description: Fraction of held-out attacks that alert.
                  falsePositiveRate:
                    description: Fraction of held-out benign records that alert.
                    type: number
                  unusedRows:
                    type: integer
                    nullable: true
                    description: Held-out rows that were not scored, to limit memory.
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
              gateKey:
                type: string
                nullable: true
                description: A hash of the gate settings and the version that the summary was evaluated against.
              history:
                description: The version selected for serving, then up to 9 earlier versions.
                type: array
                items:
                  description: A model version that was selected for serving.
                  required:
                  - version
                  - artifact
                  - storage
                  - since
                  - reason
                  - falsePositiveRate
                  type: object
                  properties:
                    version:
                      description: The model version, as in alerts and spec.version.
                      pattern: ^[0-9a-f]{16}$
                      type: string
                    artifact:
                      description: The manifest's path, relative to the storage URL.
                      pattern: ^(datasets|trees|models|detectors)/[0-9a-f]{16}/manifest-[0-9a-f]{16}\.json$
                      type: string
                    storage:
                      description: Where the artifact is stored.
                      required:
                      - url
                      type: object
                      properties:
                        url:
                          description: 'The artifact location: s3://bucket/prefix, az://container/prefix, or a local
                            directory.'
                          minLength: 1
                          type: string
                        endpoint:
                          pattern: ^https?://[^/@?#]+(/[a-z0-9]+)?/?$
                          type: string
                          nullable: true
                          description: 'The server for `url` and for the pipeline''s other URLs of the same scheme:
                            the S3 server, or the Azure account''s blob URL. Unset: Amazon S3, or the account on
                            Azure''s public cloud.'
                        region:
                          type: string
                          nullable: true
                          description: 'The S3 region. Unset: the region is requested from the server.'
                        secretRef:
                          description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or, for az://,
                            with AZURE_STORAGE_ACCOUNT and either AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN.
                            Local runs read these from the environment.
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
                    since:
                      description: When the version was last selected for serving.
                      type: string
                      format: date-time
                    reason:
                      description: Why the version was selected.
                      type: string
                    recall:
                      type: number
                      nullable: true
                      description: Fraction of its held-out attacks that alert.
                    falsePositiveRate:
                      description: Fraction of its held-out benign records that alert.
                      type: number
              recall:
                type: string
                nullable: true
                description: The serving version's recall, in percent.
              falsePositives:
                type: string
                nullable: true
                description: The serving version's false-positive rate, in percent.
              serving:
                type: string
                nullable: true
                description: The version that a ready pod runs now.
              address:
                type: string
                nullable: true
                description: The in-cluster URL of the Detector's Service.
            default:
              observedGeneration: -1
