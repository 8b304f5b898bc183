# Generated from idscore/api by `python -m idsoperator.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: idsdatasets.idscore.dev
spec:
  group: idscore.dev
  names:
    kind: IDSDataset
    plural: idsdatasets
    singular: idsdataset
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
    - name: Rows
      type: integer
      jsonPath: .status.summary.rows
    - name: Attacks
      type: integer
      jsonPath: .status.summary.attacks
    - name: Dropped
      type: integer
      jsonPath: .status.summary.dropped
    - name: Features
      type: integer
      jsonPath: .status.summary.features
    - name: Ngrams
      type: integer
      jsonPath: .status.summary.ngrams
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
        description: Labelled traffic, deduplicated and split, with its extracted features.
        required:
        - spec
        properties:
          spec:
            description: The desired state.
            required:
            - storage
            - sources
            type: object
            properties:
              flows:
                description: How packets are aggregated into flows.
                type: object
                properties:
                  idleTimeout:
                    description: 'Seconds without a packet after which a flow ends. Default: 120.'
                    minimum: 1
                    type: integer
                  activeTimeout:
                    description: 'Seconds after which an active flow is split. Default: 1800.'
                    minimum: 1
                    type: integer
                  payloadBytes:
                    description: 'Payload bytes retained for each direction. Default: 1024.'
                    maximum: 8192
                    minimum: 0
                    type: integer
                  maxOpenFlows:
                    description: 'Maximum number of open flows. Above it, the oldest flows end early. Default: 262144.'
                    maximum: 16777216
                    minimum: 16
                    type: integer
              hostWindows:
                description: 'Add features over each host''s recent flows, if records have addresses and timestamps.
                  Default: true.'
                type: boolean
              layouts:
                description: Custom table layouts, tried before the built-in layouts.
                maxItems: 32
                type: array
                items:
                  description: 'A table format. Column names are normalized: lower case, with _ for other characters.'
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: The layout's name in messages.
                      minLength: 1
                      type: string
                    recognisedBy:
                      description: A header that has all these columns, before or after renaming, matches this layout.
                      type: array
                      items:
                        type: string
                    header:
                      description: The columns of a file without a header. Trailing label columns may be absent.
                      type: array
                      items:
                        type: string
                    firstRow:
                      description: 'A regular expression for the start of the first row, with cells joined by commas.
                        Default: "".'
                      type: string
                    keys:
                      description: 'For JSON: the keys to read, with dots for nesting. Empty: all keys that occur.'
                      type: object
                      additionalProperties:
                        enum:
                        - number
                        - text
                        - boolean
                        type: string
                    where:
                      description: Only rows with these column values are read as records.
                      type: object
                      additionalProperties:
                        type: string
                    rename:
                      description: New column names, such as src_ip, start or label.
                      type: object
                      additionalProperties:
                        type: string
                    labels:
                      description: Label columns, the most specific first.
                      type: array
                      items:
                        type: string
                    categories:
                      description: Columns that are categorical, not numeric.
                      type: array
                      items:
                        type: string
                    withhold:
                      description: Columns excluded from models. * is a wildcard.
                      type: array
                      items:
                        type: string
                    scale:
                      description: Multipliers by column, for example to convert to seconds.
                      type: object
                      additionalProperties:
                        type: number
                    dayFirst:
                      type: boolean
                      nullable: true
                      description: 'Whether 01/02/2024 is in February. Unset: inferred from the dates, which must
                        be unambiguous.'
                    timeZone:
                      description: 'The time zone of timestamps that have none. An IANA name such as Europe/Prague,
                        or an offset such as -05:00. Default: "UTC".'
                      type: string
                    meter:
                      enum:
                      - argus
                      - suricata
                      - zeek
                      type: string
                      nullable: true
                      description: The tool that wrote the table. Its conventions are normalized to idscore's flow
                        columns.
              categories:
                description: Table columns that are categorical, regardless of the values in their first rows.
                type: array
                items:
                  type: string
              engine:
                description: 'On a cluster, ''spark'' builds the artifact in a SparkApplication. ''local'' builds
                  the same artifact in one Job, and does not need the Spark Operator. Default: "spark".'
                enum:
                - spark
                - local
                type: string
              spark:
                description: The pods of the 'spark' engine.
                type: object
                x-kubernetes-validations:
                - message: a Spark pod needs at least 1Gi of memory
                  rule: '!has(self.memory) || !quantity(self.memory).isLessThan(quantity(''1024Mi''))'
                properties:
                  cpu:
                    description: 'CPU request of each pod, such as 2 or 500m. Default: "1".'
                    pattern: ^([1-9][0-9]{0,2}|[1-9][0-9]{0,5}m)$
                    type: string
                  memory:
                    description: 'Memory request and limit of each pod, such as 4Gi or 1536Mi. Default: "4Gi".'
                    pattern: ^([1-9][0-9]{0,2}Gi|[1-9][0-9]{0,5}Mi)$
                    type: string
                  executors:
                    description: 'Number of executor pods. Default: 2.'
                    maximum: 256
                    minimum: 1
                    type: integer
              resources:
                description: The pod size of the 'local' engine.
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
              storage:
                description: Where this pipeline stores its artifacts.
                required:
                - url
                type: object
                properties:
                  url:
                    description: 'The artifact location: s3://bucket/prefix, az://container/prefix, or a local directory.'
                    minLength: 1
                    type: string
                    maxLength: 2048
                    x-kubernetes-validations:
                    - rule: self.matches('^(s3|az)://')
                      message: on a cluster, give a store's URL, as s3://bucket/prefix or az://container/prefix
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
              sources:
                description: The traffic to train on.
                maxItems: 256
                minItems: 1
                type: array
                items:
                  description: One source of training records, and how its records are labelled.
                  required:
                  - url
                  type: object
                  properties:
                    url:
                      description: A file, or a prefix whose files form one stream.
                      minLength: 1
                      type: string
                      maxLength: 2048
                      x-kubernetes-validations:
                      - rule: self.matches('^(s3|az)://')
                        message: on a cluster, give a store's URL, as s3://bucket/prefix or az://container/prefix
                    label:
                      minLength: 1
                      type: string
                      nullable: true
                      description: The label of the source's records. Normal traffic is 'benign'.
                    labelsFrom:
                      minLength: 1
                      type: string
                      nullable: true
                      description: A table of addresses, ports, times and labels, or a Suricata eve.json. Matching
                        records take its label, and other records keep their own.
                      maxLength: 2048
                      x-kubernetes-validations:
                      - rule: self.matches('^(s3|az)://')
                        message: on a cluster, give a store's URL, as s3://bucket/prefix or az://container/prefix
                    labelsTimeZone:
                      description: 'The time zone of timestamps in labelsFrom that have none. An IANA name such
                        as Europe/Prague, or an offset such as -05:00. Default: "UTC".'
                      type: string
                    split:
                      enum:
                      - train
                      - validation
                      - holdout
                      type: string
                      nullable: true
                      description: Assigns all rows of the source to this split. Other sources then contribute no
                        held-out rows to it.
                    allAlerts:
                      description: 'Also label records from Suricata''s reputation and informational alerts. Default:
                        false.'
                      type: boolean
              cases:
                description: Locations of cases, in addition to those under the storage's state/. Records of incidents
                  that no verdict clears are excluded from the benign rows.
                maxItems: 64
                type: array
                items:
                  description: A location of stored cases.
                  required:
                  - url
                  type: object
                  properties:
                    url:
                      description: A directory or prefix that is searched recursively for cases.
                      minLength: 1
                      type: string
                      maxLength: 2048
                      x-kubernetes-validations:
                      - rule: self.matches('^(s3|az)://')
                        message: on a cluster, give a store's URL, as s3://bucket/prefix or az://container/prefix
              verdicts:
                description: Verdicts on incidents. They override every other label.
                maxItems: 1000
                type: array
                items:
                  description: An analyst's label for one incident.
                  required:
                  - incident
                  - label
                  type: object
                  properties:
                    incident:
                      description: The alert's incident_id.
                      pattern: ^[0-9a-f]{24}$
                      type: string
                    label:
                      description: '''benign'' clears the incident. Any other value is the attack family.'
                      maxLength: 200
                      minLength: 1
                      type: string
              verdictsFrom:
                minLength: 1
                type: string
                nullable: true
                description: A table of additional verdicts, with the columns incident_id and verdict.
                maxLength: 2048
                x-kubernetes-validations:
                - rule: self.matches('^(s3|az)://')
                  message: on a cluster, give a store's URL, as s3://bucket/prefix or az://container/prefix
              features:
                description: 'The features that models use. ''content'' means n-grams. Default: "both".'
                enum:
                - both
                - behavioural
                - content
                type: string
              keepTo:
                enum:
                - zeek
                - suricata
                - argus
                type: string
                nullable: true
                description: Use only the columns that this tool's logs supply, so that the detector can score those
                  logs.
              ngrams:
                description: Features extracted from payloads.
                type: object
                properties:
                  kinds:
                    description: 'The n-gram types counted in the payload of each direction. Default: [{"size":
                      4, "alphabet": "digits"}, {"size": 8, "alphabet": "shape"}].'
                    maxItems: 4
                    minItems: 1
                    type: array
                    items:
                      description: The size and alphabet of one type of payload n-gram.
                      required:
                      - size
                      type: object
                      properties:
                        size:
                          description: Length of an n-gram in bytes.
                          maximum: 8
                          minimum: 1
                          type: integer
                        alphabet:
                          description: '''digits'' maps every digit to 0. ''shape'' also maps every letter to a
                            or A. Default: "bytes".'
                          enum:
                          - bytes
                          - digits
                          - shape
                          type: string
                  tokenSizes:
                    description: 'Lengths of the n-grams of host data, in tokens. Default: [1, 2, 4].'
                    maxItems: 4
                    minItems: 1
                    type: array
                    items:
                      maximum: 4
                      minimum: 1
                      type: integer
                  vocabulary:
                    description: 'Maximum number of n-grams, selected by information gain. Default: 24576.'
                    maximum: 262144
                    minimum: 1
                    type: integer
              split:
                description: How rows are split for training, validation and holdout.
                type: object
                properties:
                  method:
                    description: '''time'' holds out the latest rows of each label, if rows have timestamps. Default:
                      "time".'
                    enum:
                    - time
                    - random
                    type: string
                  periods:
                    description: 'For the split by time: benign rows are held out at the end of this many periods.
                      Default: 20.'
                    maximum: 40
                    minimum: 1
                    type: integer
                  validation:
                    description: 'Fraction of rows used to select and fuse models. Default: 0.1.'
                    maximum: 0.4
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  holdout:
                    description: 'Fraction of benign rows used to set the threshold. Default: 0.15.'
                    maximum: 0.4
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  attackHoldout:
                    description: 'Fraction of attacks used to measure recall. Default: 0.05.'
                    maximum: 0.4
                    minimum: 0
                    type: number
              seed:
                description: 'Random seed for the split. Default: 0.'
                minimum: 0
                type: integer
                maximum: 2147483648
                exclusiveMaximum: true
              schedule:
                maxLength: 200
                pattern: ^\S+( +\S+){4}$
                type: string
                nullable: true
                description: 'On a cluster, when to scan for new source files: five cron fields in UTC, such as
                  0 3 * * *.'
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
                - records
                - rows
                - attacks
                - dropped
                - features
                - ngrams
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
                  records:
                    description: Number of records read.
                    type: integer
                  rows:
                    description: Number of distinct labelled rows retained.
                    type: integer
                  attacks:
                    description: Number of rows that are attacks.
                    type: integer
                  dropped:
                    description: Number of records excluded, not counting duplicates.
                    type: integer
                  features:
                    description: Number of behavioural features.
                    type: integer
                  ngrams:
                    description: Number of n-grams in the vocabulary.
                    type: integer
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
              lastScan:
                type: string
                format: date-time
                nullable: true
                description: When the last successful run began to scan for files.
              nextScan:
                type: string
                format: date-time
                nullable: true
                description: The time of the next scheduled scan.
              rescanKey:
                type: string
                nullable: true
                description: A hash of the rescan annotation that was last applied.
            default:
              observedGeneration: -1
