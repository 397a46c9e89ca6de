# Generated from controller/src/api.rs by
#   UPDATE_CRDS=1 cargo test --test reconcile crds
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.vmdriver.internal
spec:
  group: vmdriver.internal
  names:
    categories:
    - vmdriver
    kind: Machine
    plural: machines
    singular: machine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.vmState
      name: VM
      type: string
    - jsonPath: .status.lastFailure.code
      name: Code
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.lastFailure.retry
      name: Retry
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.zone
      name: Zone
      priority: 1
      type: string
    - jsonPath: .status.instanceType
      name: Type
      priority: 1
      type: string
    - jsonPath: .status.image
      name: Image
      priority: 1
      type: string
    - jsonPath: .status.market
      name: Market
      priority: 1
      type: string
    - jsonPath: .status.nextAttemptTime
      name: Next-Attempt
      priority: 1
      type: string
    - jsonPath: .status.finding.reason
      name: Finding
      priority: 1
      type: string
    - jsonPath: .status.notices[0].reason
      name: Notice
      priority: 1
      type: string
    - jsonPath: .status.nodeName
      name: Node
      priority: 1
      type: string
    - jsonPath: .status.providerID
      name: Provider-ID
      priority: 1
      type: string
    - jsonPath: .status.lastFailure.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One EC2 VM and its Node.
        properties:
          spec:
            description: What to launch, where and as whom.
            properties:
              choices:
                description: "What `vm` leaves open: look-ups, and the instance types, zones and markets to fall back across."
                properties:
                  image:
                    properties:
                      filters:
                        items:
                          properties:
                            name:
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          type: object
                        type: array
                      ids:
                        description: Only these images, such as one for each architecture.
                        items:
                          type: string
                        type: array
                      name:
                        description: With EC2's wildcards.
                        type: string
                      owners:
                        description: >-
                          Account ids, "self" or "amazon". Required for a search by name or filters,
                          since anyone can publish an image under any name.
                        items:
                          type: string
                        type: array
                      ssmParameter:
                        description: Its value is an image id.
                        type: string
                    type: object
                  instanceTypes:
                    description: In order of preference.
                    items:
                      type: string
                    type: array
                  markets:
                    description: >-
                      Values of Market.type, in order of preference, such as "spot" and then
                      "on-demand". The spec's max_price applies to spot alone.
                    items:
                      type: string
                    type: array
                  securityGroups:
                    description: "For each new network interface: the groups that are named by id, and all others that match in the subnet's VPC. Each selector must give at least one."
                    items:
                      properties:
                        filters:
                          description: As EC2 reads them, wildcards included.
                          items:
                            properties:
                              name:
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        ids:
                          items:
                            type: string
                          type: array
                        tags:
                          additionalProperties:
                            type: string
                          description: Matched exactly; an empty value matches any.
                          type: object
                      type: object
                    type: array
                  subnets:
                    description: >-
                      For the spec's subnet, or for each new network interface that names none.
                      Public subnets are used only if none is private, or if such an interface sets
                      public_ip.
                    properties:
                      filters:
                        description: As EC2 reads them, wildcards included.
                        items:
                          properties:
                            name:
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          type: object
                        type: array
                      ids:
                        items:
                          type: string
                        type: array
                      tags:
                        additionalProperties:
                          type: string
                        description: Matched exactly; an empty value matches any.
                        type: object
                    type: object
                  zones:
                    description: Only subnets in these zones.
                    items:
                      type: string
                    type: array
                type: object
              credentialsSecretRef:
                description: >-
                  A Secret with `accessKeyID` and `secretAccessKey`, or `roleARN`, or both. The
                  driver's own credentials unless set.
                properties:
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              drainTimeoutSeconds:
                description: >-
                  How long a drain may take before the VM is deleted all the same, whatever any
                  PodDisruptionBudget says. There is no limit unless set, or with -1. 0 does not
                  wait at all.
                format: int32
                maximum: 604800
                minimum: -1
                type: integer
              nodeLabels:
                additionalProperties:
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                description: >-
                  Labels for the Node. A change reaches the Node in place, and leaves its other
                  labels alone.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: >-
                    a key must be a name of at most 63 letters, digits, '-', '_' and '.', with an
                    optional domain and '/' before it
                  rule: "!self.exists(key, size(key) > 253 || !key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                - message: "a key cannot begin with vmdriver.internal/, or be kubernetes.io/hostname, os or arch: the controller and the kubelet set those"
                  rule: "!self.exists(key, key.startsWith('vmdriver.internal/') || key in ['kubernetes.io/hostname', 'kubernetes.io/os', 'kubernetes.io/arch'])"
              nodeStartupTimeoutSeconds:
                default: 600
                description: How long after the launch the Node may take to become Ready.
                format: int32
                maximum: 604800
                minimum: 1
                type: integer
              nodeTaints:
                description: >-
                  Taints for the Node. A change reaches the Node in place, and leaves its other
                  taints alone. A pool replaces its machines to add a `NoExecute` taint, which would
                  evict all their pods at once.
                items:
                  description: A taint of a Node.
                  properties:
                    effect:
                      description: What happens to pods that do not tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: A name, with an optional domain and slash before it.
                      maxLength: 253
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          is a taint that Kubernetes or a controller adds and removes. Register a
                          start-up taint in the user data
                        rule: "!['vmdriver.internal/', 'node.kubernetes.io/', 'node.cloudprovider.kubernetes.io/', 'startup-taint.cluster-autoscaler.kubernetes.io/'].exists(it, self.startsWith(it))"
                    value:
                      description: Empty unless set.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
              nodeUnhealthyTimeoutSeconds:
                description: "How long a Node that had joined may be not Ready or gone, or its VM stopped, before the machine's pool replaces it: 600 unless set. With 0 or -1, the pool never does."
                format: int32
                maximum: 604800
                minimum: -1
                type: integer
              pinnedImages:
                additionalProperties:
                  type: string
                description: >-
                  An image's id for each architecture (`x86_64`, `arm64`), to launch in place of
                  what `choices.image` finds. A pool sets this on its machines, unless its template
                  does.
                maxProperties: 8
                type: object
              region:
                default: ""
                description: The AWS region. The driver's own if empty.
                maxLength: 64
                type: string
              userDataSecretRef:
                description: The key of a Secret that holds the VM's user data.
                properties:
                  key:
                    default: userData
                    description: The key.
                    maxLength: 253
                    minLength: 1
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              vm:
                description: The VM. Once it is launched, only a change of its `tags` reaches it.
                properties:
                  blockDevices:
                    items:
                      properties:
                        deleteOnTermination:
                          description: True unless set.
                          type: boolean
                        deviceName:
                          description: Empty for the image's root device.
                          type: string
                        encrypted:
                          description: >-
                            True unless set, also for the image's volumes that the spec does not name. See
                            VmSpec.defaults.
                          type: boolean
                        iops:
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        kmsKey:
                          type: string
                        noDevice:
                          description: Leaves out a device that the image maps.
                          type: boolean
                        sizeGib:
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        snapshot:
                          type: string
                        throughputMibps:
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        virtualName:
                          description: An instance-store volume, such as "ephemeral0", in place of an EBS one.
                          type: string
                        volumeType:
                          type: string
                      type: object
                    type: array
                  capacityReservation:
                    properties:
                      id:
                        type: string
                      preference:
                        type: string
                      resourceGroupArn:
                        type: string
                    type: object
                  cpuOptions:
                    properties:
                      amdSevSnp:
                        type: boolean
                      coreCount:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      nestedVirtualization:
                        type: boolean
                      threadsPerCore:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                    type: object
                  defaults:
                    description: "Whose defaults apply to encryption and metadata options that the spec leaves unset. Without a value: encrypted volumes, and IMDSv2 with one hop. \"ec2\": those of the account and the image. \"cluster-api\": as \"ec2\", but IMDSv1 is allowed, with one hop. It is no part of the client token."
                    type: string
                  ebsOptimized:
                    type: boolean
                  image:
                    description: An AMI id.
                    type: string
                  instanceProfile:
                    description: A name or an ARN.
                    type: string
                  instanceType:
                    type: string
                  keyName:
                    type: string
                  market:
                    properties:
                      maxPrice:
                        description: US dollars an hour, for spot.
                        type: string
                      type:
                        description: "\"on-demand\", \"spot\", \"capacity-block\" or \"interruptible-capacity-reservation\"."
                        type: string
                    type: object
                  metadataOptions:
                    properties:
                      endpointEnabled:
                        type: boolean
                      hopLimit:
                        description: 1 unless set, which keeps out every pod that is not on the host's network.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      ipv6Enabled:
                        type: boolean
                      tokensRequired:
                        description: "Requires IMDSv2. True unless set: see VmSpec.defaults."
                        type: boolean
                    type: object
                  monitoring:
                    type: boolean
                  networkInterfaces:
                    items:
                      properties:
                        deleteOnTermination:
                          description: True unless set.
                          type: boolean
                        description:
                          type: string
                        deviceIndex:
                          description: The interface's place in the list unless set.
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        id:
                          description: An existing interface to attach, in place of making one. It outlives the VM.
                          type: string
                        interfaceType:
                          description: "\"interface\", \"efa\" or \"efa-only\"."
                          type: string
                        ipv6AddressCount:
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        ipv6PrefixCount:
                          description: With an ipv6_address_count above 0, the prefixes take a call after the launch.
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        networkCardIndex:
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        primaryIpv6:
                          type: boolean
                        publicIp:
                          type: boolean
                        securityGroups:
                          items:
                            type: string
                          type: array
                        subnet:
                          type: string
                      type: object
                    type: array
                  placement:
                    properties:
                      affinity:
                        type: string
                      group:
                        description: A placement group's name, or its id ("pg-" and 8 or 17 hex digits).
                        type: string
                      hostId:
                        description: A Dedicated Host's id, or a host resource group's ARN.
                        type: string
                      partition:
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      tenancy:
                        type: string
                      zone:
                        description: A zone's name, such as "us-east-1a", or its id, such as "use1-az1".
                        type: string
                    type: object
                  privateDnsName:
                    properties:
                      aRecord:
                        type: boolean
                      aaaaRecord:
                        type: boolean
                      hostnameType:
                        description: "\"ip-name\" or \"resource-name\"."
                        type: string
                    type: object
                  securityGroups:
                    items:
                      type: string
                    type: array
                  sourceDestCheck:
                    description: Turning it off takes a call after the launch, for each interface.
                    type: boolean
                  subnet:
                    description: "With security_groups, the short form of one network interface; both take ids. A subnet is required, here or in network_interfaces but not in both: no VM lands in a default VPC unasked."
                    type: string
                  tags:
                    additionalProperties:
                      type: string
                    description: Put on the instance, its volumes, its network interfaces and its spot request.
                    type: object
                type: object
              volumeDetachTimeoutSeconds:
                description: "How long after a drain the Node's volumes may take to detach: 120 unless set. 0 does not wait at all, and -1 waits for ever."
                format: int32
                maximum: 604800
                minimum: -1
                type: integer
            required:
            - vm
            type: object
          status:
            description: The state of the VM and its Node.
            properties:
              choice:
                description: "Only read: the controller moves what it says to `passedOver`."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                description: "`Ready`, and those that others have set."
                items:
                  description: One aspect of an object's state, in the form of `metav1.Condition`.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this was worked out from.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in CamelCase.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect, such as `Ready`.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              creates:
                description: The latest create that did not definitely fail, for each of the last two specs.
                items:
                  description: The start of a create.
                  properties:
                    spec:
                      description: A hash of the spec that was sent.
                      type: string
                    startedAt:
                      description: When the call began.
                      format: date-time
                      type: string
                  required:
                  - spec
                  - startedAt
                  type: object
                type: array
              deleting:
                description: Whether the machine is being deleted.
                type: boolean
              diagnosedAt:
                description: When the driver last answered why the Node has not joined.
                format: date-time
                type: string
              finding:
                description: Why no Node has joined so far, if that is known.
                properties:
                  code:
                    description: Who must act.
                    type: string
                  field:
                    description: The part of the request at fault.
                    type: string
                  message:
                    description: What was found. It never quotes the VM's console.
                    type: string
                  reason:
                    description: The stable name of the cause, such as `VersionSkew`.
                    type: string
                  remedy:
                    description: What to do about it.
                    type: string
                required:
                - code
                - message
                - reason
                type: object
              image:
                description: The image that the VM was launched from.
                type: string
              instanceType:
                description: The VM's instance type.
                type: string
              interruptedFailure:
                description: An earlier failure that the TRANSIENT one in `lastFailure` may be hiding.
                properties:
                  cloudCode:
                    description: The cloud's own error code.
                    type: string
                  code:
                    description: "Who must act: UNAUTHORIZED, INVALID_PARAMETER, FAILED_DEPENDENCY or TRANSIENT."
                    type: string
                  count:
                    description: How often it had been seen by then.
                    format: int64
                    maximum: 4294967295
                    minimum: 0
                    type: integer
                  diedAtLaunch:
                    description: Whether a VM died before it ran, so that only a running VM clears the failure.
                    type: boolean
                  field:
                    description: The part of the request at fault.
                    type: string
                  finding:
                    description: "For a `NodeStartupTimeout`: the name of its likeliest cause, such as `VersionSkew`."
                    type: string
                  firstSeen:
                    description: When it began. An unbroken run of TRANSIENT failures counts as one.
                    format: date-time
                    type: string
                  lastSeen:
                    description: When it was last written, which a repeat is at most once a minute.
                    format: date-time
                    type: string
                  message:
                    description: What happened.
                    type: string
                  operation:
                    description: What failed.
                    enum:
                    - Create
                    - Get
                    - HealthCheck
                    - Delete
                    type: string
                  reason:
                    description: The stable name of the cause.
                    type: string
                  remedy:
                    description: What to do about it.
                    type: string
                  requestID:
                    description: The cloud's id for the request at `lastSeen`.
                    type: string
                  retry:
                    description: "Whether it can pass with nobody acting. For a VM that died: whether a new one can succeed."
                    enum:
                    - Retryable
                    - Permanent
                    type: string
                  warned:
                    description: Whether it has raised a Warning event.
                    type: boolean
                required:
                - code
                - count
                - firstSeen
                - lastSeen
                - message
                - operation
                - reason
                - retry
                type: object
              joinedAt:
                description: When that Node was first Ready.
                format: date-time
                type: string
              lastFailure:
                description: The current failure, until its operation succeeds.
                properties:
                  cloudCode:
                    description: The cloud's own error code.
                    type: string
                  code:
                    description: "Who must act: UNAUTHORIZED, INVALID_PARAMETER, FAILED_DEPENDENCY or TRANSIENT."
                    type: string
                  count:
                    description: How often it had been seen by then.
                    format: int64
                    maximum: 4294967295
                    minimum: 0
                    type: integer
                  diedAtLaunch:
                    description: Whether a VM died before it ran, so that only a running VM clears the failure.
                    type: boolean
                  field:
                    description: The part of the request at fault.
                    type: string
                  finding:
                    description: "For a `NodeStartupTimeout`: the name of its likeliest cause, such as `VersionSkew`."
                    type: string
                  firstSeen:
                    description: When it began. An unbroken run of TRANSIENT failures counts as one.
                    format: date-time
                    type: string
                  lastSeen:
                    description: When it was last written, which a repeat is at most once a minute.
                    format: date-time
                    type: string
                  message:
                    description: What happened.
                    type: string
                  operation:
                    description: What failed.
                    enum:
                    - Create
                    - Get
                    - HealthCheck
                    - Delete
                    type: string
                  reason:
                    description: The stable name of the cause.
                    type: string
                  remedy:
                    description: What to do about it.
                    type: string
                  requestID:
                    description: The cloud's id for the request at `lastSeen`.
                    type: string
                  retry:
                    description: "Whether it can pass with nobody acting. For a VM that died: whether a new one can succeed."
                    enum:
                    - Retryable
                    - Permanent
                    type: string
                  warned:
                    description: Whether it has raised a Warning event.
                    type: boolean
                required:
                - code
                - count
                - firstSeen
                - lastSeen
                - message
                - operation
                - reason
                - retry
                type: object
              lastOperation:
                description: What was last done, and how it went.
                properties:
                  description:
                    description: The same, for people.
                    type: string
                  errorCode:
                    description: Who must act, if it failed.
                    type: string
                  lastUpdateTime:
                    description: When any of the above last changed.
                    format: date-time
                    type: string
                  state:
                    description: How it went.
                    enum:
                    - Processing
                    - Successful
                    - Failed
                    type: string
                  type:
                    description: What was done.
                    enum:
                    - Create
                    - Get
                    - HealthCheck
                    - Delete
                    type: string
                required:
                - description
                - lastUpdateTime
                - state
                - type
                type: object
              launchedFrom:
                description: >-
                  A hash of the spec that the VM was launched from. It is present only until the
                  annotation `vmdriver.internal/vm` has that hash.
                type: string
              market:
                description: "`on-demand`, `spot` or another of EC2's markets."
                type: string
              nextAttemptTime:
                description: When a create or delete that has failed is tried again.
                format: date-time
                type: string
              nodeMessage:
                description: Why that Node is not Ready, in its own words.
                type: string
              nodeName:
                description: The Node that has the provider id.
                type: string
              nodeReady:
                description: Whether that Node is Ready.
                type: boolean
              notices:
                description: >-
                  What AWS has announced or noticed about the VM. Any that ends the VM comes
                  first.
                items:
                  description: Something that AWS has announced or noticed about the VM.
                  properties:
                    endsVm:
                      default: false
                      description: Whether the VM will be stopped or ended.
                      type: boolean
                    message:
                      description: What AWS says.
                      type: string
                    notBefore:
                      description: The earliest that AWS will act, if it has named a time.
                      format: date-time
                      type: string
                    reason:
                      description: "`SpotInterruptionAnnounced`, `RetirementScheduled`, `MaintenanceScheduled` or `StatusCheckFailed`."
                      type: string
                    remedy:
                      description: What to do about it.
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                type: array
              passedOver:
                description: "Why the VM is not the spec's first choice: the better ones, each with its cause."
                items:
                  type: string
                type: array
              pendingCreate:
                description: The create that has been started and not answered.
                properties:
                  spec:
                    description: A hash of the spec that was sent.
                    type: string
                  startedAt:
                    description: When the call began.
                    format: date-time
                    type: string
                required:
                - spec
                - startedAt
                type: object
              privateDNSName:
                description: The VM's host name, by which a Node with no provider id is recognized.
                type: string
              privateIP:
                description: The VM's primary address, which serves the same purpose.
                type: string
              providerID:
                description: The VM's id, as in a Node's `spec.providerID`.
                type: string
              provisionedAt:
                description: When the provider id became known.
                format: date-time
                type: string
              reason:
                description: "The machine in one word: its current failure, or else what it is waiting for."
                type: string
              specTags:
                description: >-
                  The spec's tags on the VM. They are remembered so that one that leaves the spec
                  can be removed.
                properties:
                  digest:
                    description: >-
                      A hash of the tags that the VM has been given. It is unset while that is not
                      known.
                    type: string
                  keys:
                    description: The keys that the spec has or had, and that the VM may have.
                    items:
                      type: string
                    type: array
                  updating:
                    description: Whether a change has been started and has not succeeded yet.
                    type: boolean
                type: object
              vmState:
                description: A VM's state.
                enum:
                - Pending
                - Running
                - Stopping
                - Stopped
                - Terminating
                - Terminated
                type: string
              zone:
                description: The VM's availability zone.
                type: string
            type: object
        required:
        - spec
        title: Machine
        type: object
        x-kubernetes-validations:
        - message: spec.region cannot change once a VM may exist, since that VM would be lost
          rule: >-
            self.spec.region == oldSelf.spec.region || !has(oldSelf.status) ||
            !(has(oldSelf.status.providerID) || has(oldSelf.status.creates) ||
            has(oldSelf.status.pendingCreate))
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinepools.vmdriver.internal
spec:
  group: vmdriver.internal
  names:
    categories:
    - vmdriver
    kind: MachinePool
    plural: machinepools
    singular: machinepool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Updated
      type: integer
    - jsonPath: .status.failedReplicas
      name: Failed
      type: integer
    - jsonPath: .status.unknownReplicas
      name: Unknown
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.failedMachines[0].code
      name: Code
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nextReplacementTime
      name: Next-Replacement
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="MachinesReady")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A number of Machines from one template.
        properties:
          spec:
            description: How many machines to keep, and what they are to be.
            properties:
              imageUpdates:
                description: When a pool rolls to a newer image.
                enum:
                - Manual
                - Automatic
                type: string
              joinToken:
                description: >-
                  If set, even to `{}`, the controller keeps a short-lived bootstrap token, and
                  puts it into each new VM's user data in place of `__VMDRIVER_JOIN_TOKEN__`. The
                  controller needs `--join-tokens`.
                properties:
                  group:
                    default: system:bootstrappers:kubeadm:default-node-token
                    description: >-
                      The group that the tokens authenticate as. The default is the one that kubeadm
                      lets join.
                    maxLength: 256
                    pattern: ^system:bootstrappers:[a-z0-9:-]*[a-z0-9]$
                    type: string
                type: object
              maxAgeSeconds:
                description: >-
                  A machine is replaced once its VM is this old, the oldest first. There is no
                  limit unless set.
                format: int32
                minimum: 600
                type: integer
              maxReplicas:
                description: The controller lowers a higher `replicas` to this.
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
              maxSurge:
                default: 1
                description: "How many more there may be during an update: a number, or a percentage, rounded up."
                maxLength: 4
                maximum: 10000
                minimum: 0
                pattern: ^(100|[1-9]?[0-9])%$
                x-kubernetes-int-or-string: true
              maxUnavailable:
                default: 0
                description: "How many fewer may be ready: a number, or a percentage, rounded down."
                maxLength: 4
                maximum: 10000
                minimum: 0
                pattern: ^(100|[1-9]?[0-9])%$
                x-kubernetes-int-or-string: true
              maxUnhealthy:
                default: 40%
                description: "If more machines than this are unhealthy, none is replaced: a number, or a percentage of those that have joined, rounded down. It is always at least one machine."
                maxLength: 4
                maximum: 10000
                minimum: 0
                pattern: ^(100|[1-9]?[0-9])%$
                x-kubernetes-int-or-string: true
              minReplicas:
                description: >-
                  The controller raises a lower `replicas` to this. With `maxReplicas`, it lets
                  cluster-autoscaler scale the pool.
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
              paused:
                description: While it is true, the pool makes, changes and deletes no machine.
                type: boolean
              removeMachines:
                description: >-
                  The names of machines to delete. If the same write lowers `replicas` by as
                  many, no other machine goes and none is replaced. The controller removes each name
                  once its Machine is gone.
                items:
                  maxLength: 253
                  type: string
                maxItems: 10000
                type: array
              replicas:
                description: >-
                  How many machines there should be. If it is left out, the controller fills in
                  the size that the pool has. A new pool starts at `minReplicas`, or else at 1, or
                  with the machines that it adopts if they are more. Leave it out where an
                  autoscaler sets it.
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
              template:
                description: What the machines are to be.
                properties:
                  spec:
                    description: >-
                      A change that would launch another VM, or that adds a `NoExecute` taint,
                      replaces the machines that have a VM. Any other change reaches the machines in place.
                    properties:
                      choices:
                        description: "What `vm` leaves open: look-ups, and the instance types, zones and markets to fall back across."
                        properties:
                          image:
                            properties:
                              filters:
                                items:
                                  properties:
                                    name:
                                      type: string
                                    values:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                type: array
                              ids:
                                description: Only these images, such as one for each architecture.
                                items:
                                  type: string
                                type: array
                              name:
                                description: With EC2's wildcards.
                                type: string
                              owners:
                                description: >-
                                  Account ids, "self" or "amazon". Required for a search by name or filters,
                                  since anyone can publish an image under any name.
                                items:
                                  type: string
                                type: array
                              ssmParameter:
                                description: Its value is an image id.
                                type: string
                            type: object
                          instanceTypes:
                            description: In order of preference.
                            items:
                              type: string
                            type: array
                          markets:
                            description: >-
                              Values of Market.type, in order of preference, such as "spot" and then
                              "on-demand". The spec's max_price applies to spot alone.
                            items:
                              type: string
                            type: array
                          securityGroups:
                            description: "For each new network interface: the groups that are named by id, and all others that match in the subnet's VPC. Each selector must give at least one."
                            items:
                              properties:
                                filters:
                                  description: As EC2 reads them, wildcards included.
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    type: object
                                  type: array
                                ids:
                                  items:
                                    type: string
                                  type: array
                                tags:
                                  additionalProperties:
                                    type: string
                                  description: Matched exactly; an empty value matches any.
                                  type: object
                              type: object
                            type: array
                          subnets:
                            description: >-
                              For the spec's subnet, or for each new network interface that names none.
                              Public subnets are used only if none is private, or if such an interface sets
                              public_ip.
                            properties:
                              filters:
                                description: As EC2 reads them, wildcards included.
                                items:
                                  properties:
                                    name:
                                      type: string
                                    values:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                type: array
                              ids:
                                items:
                                  type: string
                                type: array
                              tags:
                                additionalProperties:
                                  type: string
                                description: Matched exactly; an empty value matches any.
                                type: object
                            type: object
                          zones:
                            description: Only subnets in these zones.
                            items:
                              type: string
                            type: array
                        type: object
                      credentialsSecretRef:
                        description: >-
                          A Secret with `accessKeyID` and `secretAccessKey`, or `roleARN`, or both. The
                          driver's own credentials unless set.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      drainTimeoutSeconds:
                        description: >-
                          How long a drain may take before the VM is deleted all the same, whatever any
                          PodDisruptionBudget says. There is no limit unless set, or with -1. 0 does not
                          wait at all.
                        format: int32
                        maximum: 604800
                        minimum: -1
                        type: integer
                      nodeLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: >-
                          Labels for the Node. A change reaches the Node in place, and leaves its other
                          labels alone.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            a key must be a name of at most 63 letters, digits, '-', '_' and '.', with an
                            optional domain and '/' before it
                          rule: "!self.exists(key, size(key) > 253 || !key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                        - message: "a key cannot begin with vmdriver.internal/, or be kubernetes.io/hostname, os or arch: the controller and the kubelet set those"
                          rule: "!self.exists(key, key.startsWith('vmdriver.internal/') || key in ['kubernetes.io/hostname', 'kubernetes.io/os', 'kubernetes.io/arch'])"
                      nodeStartupTimeoutSeconds:
                        default: 600
                        description: How long after the launch the Node may take to become Ready.
                        format: int32
                        maximum: 604800
                        minimum: 1
                        type: integer
                      nodeTaints:
                        description: >-
                          Taints for the Node. A change reaches the Node in place, and leaves its other
                          taints alone. A pool replaces its machines to add a `NoExecute` taint, which would
                          evict all their pods at once.
                        items:
                          description: A taint of a Node.
                          properties:
                            effect:
                              description: What happens to pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: A name, with an optional domain and slash before it.
                              maxLength: 253
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                              type: string
                              x-kubernetes-validations:
                              - message: >-
                                  is a taint that Kubernetes or a controller adds and removes. Register a
                                  start-up taint in the user data
                                rule: "!['vmdriver.internal/', 'node.kubernetes.io/', 'node.cloudprovider.kubernetes.io/', 'startup-taint.cluster-autoscaler.kubernetes.io/'].exists(it, self.startsWith(it))"
                            value:
                              description: Empty unless set.
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - key
                        - effect
                        x-kubernetes-list-type: map
                      nodeUnhealthyTimeoutSeconds:
                        description: "How long a Node that had joined may be not Ready or gone, or its VM stopped, before the machine's pool replaces it: 600 unless set. With 0 or -1, the pool never does."
                        format: int32
                        maximum: 604800
                        minimum: -1
                        type: integer
                      pinnedImages:
                        additionalProperties:
                          type: string
                        description: >-
                          An image's id for each architecture (`x86_64`, `arm64`), to launch in place of
                          what `choices.image` finds. A pool sets this on its machines, unless its template
                          does.
                        maxProperties: 8
                        type: object
                      region:
                        default: ""
                        description: The AWS region. The driver's own if empty.
                        maxLength: 64
                        type: string
                      userDataSecretRef:
                        description: The key of a Secret that holds the VM's user data.
                        properties:
                          key:
                            default: userData
                            description: The key.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      vm:
                        description: The VM. Once it is launched, only a change of its `tags` reaches it.
                        properties:
                          blockDevices:
                            items:
                              properties:
                                deleteOnTermination:
                                  description: True unless set.
                                  type: boolean
                                deviceName:
                                  description: Empty for the image's root device.
                                  type: string
                                encrypted:
                                  description: >-
                                    True unless set, also for the image's volumes that the spec does not name. See
                                    VmSpec.defaults.
                                  type: boolean
                                iops:
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                                kmsKey:
                                  type: string
                                noDevice:
                                  description: Leaves out a device that the image maps.
                                  type: boolean
                                sizeGib:
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                                snapshot:
                                  type: string
                                throughputMibps:
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                                virtualName:
                                  description: An instance-store volume, such as "ephemeral0", in place of an EBS one.
                                  type: string
                                volumeType:
                                  type: string
                              type: object
                            type: array
                          capacityReservation:
                            properties:
                              id:
                                type: string
                              preference:
                                type: string
                              resourceGroupArn:
                                type: string
                            type: object
                          cpuOptions:
                            properties:
                              amdSevSnp:
                                type: boolean
                              coreCount:
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              nestedVirtualization:
                                type: boolean
                              threadsPerCore:
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                            type: object
                          defaults:
                            description: "Whose defaults apply to encryption and metadata options that the spec leaves unset. Without a value: encrypted volumes, and IMDSv2 with one hop. \"ec2\": those of the account and the image. \"cluster-api\": as \"ec2\", but IMDSv1 is allowed, with one hop. It is no part of the client token."
                            type: string
                          ebsOptimized:
                            type: boolean
                          image:
                            description: An AMI id.
                            type: string
                          instanceProfile:
                            description: A name or an ARN.
                            type: string
                          instanceType:
                            type: string
                          keyName:
                            type: string
                          market:
                            properties:
                              maxPrice:
                                description: US dollars an hour, for spot.
                                type: string
                              type:
                                description: "\"on-demand\", \"spot\", \"capacity-block\" or \"interruptible-capacity-reservation\"."
                                type: string
                            type: object
                          metadataOptions:
                            properties:
                              endpointEnabled:
                                type: boolean
                              hopLimit:
                                description: 1 unless set, which keeps out every pod that is not on the host's network.
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              ipv6Enabled:
                                type: boolean
                              tokensRequired:
                                description: "Requires IMDSv2. True unless set: see VmSpec.defaults."
                                type: boolean
                            type: object
                          monitoring:
                            type: boolean
                          networkInterfaces:
                            items:
                              properties:
                                deleteOnTermination:
                                  description: True unless set.
                                  type: boolean
                                description:
                                  type: string
                                deviceIndex:
                                  description: The interface's place in the list unless set.
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                                id:
                                  description: An existing interface to attach, in place of making one. It outlives the VM.
                                  type: string
                                interfaceType:
                                  description: "\"interface\", \"efa\" or \"efa-only\"."
                                  type: string
                                ipv6AddressCount:
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                                ipv6PrefixCount:
                                  description: With an ipv6_address_count above 0, the prefixes take a call after the launch.
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                                networkCardIndex:
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                                primaryIpv6:
                                  type: boolean
                                publicIp:
                                  type: boolean
                                securityGroups:
                                  items:
                                    type: string
                                  type: array
                                subnet:
                                  type: string
                              type: object
                            type: array
                          placement:
                            properties:
                              affinity:
                                type: string
                              group:
                                description: A placement group's name, or its id ("pg-" and 8 or 17 hex digits).
                                type: string
                              hostId:
                                description: A Dedicated Host's id, or a host resource group's ARN.
                                type: string
                              partition:
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              tenancy:
                                type: string
                              zone:
                                description: A zone's name, such as "us-east-1a", or its id, such as "use1-az1".
                                type: string
                            type: object
                          privateDnsName:
                            properties:
                              aRecord:
                                type: boolean
                              aaaaRecord:
                                type: boolean
                              hostnameType:
                                description: "\"ip-name\" or \"resource-name\"."
                                type: string
                            type: object
                          securityGroups:
                            items:
                              type: string
                            type: array
                          sourceDestCheck:
                            description: Turning it off takes a call after the launch, for each interface.
                            type: boolean
                          subnet:
                            description: "With security_groups, the short form of one network interface; both take ids. A subnet is required, here or in network_interfaces but not in both: no VM lands in a default VPC unasked."
                            type: string
                          tags:
                            additionalProperties:
                              type: string
                            description: Put on the instance, its volumes, its network interfaces and its spot request.
                            type: object
                        type: object
                      volumeDetachTimeoutSeconds:
                        description: "How long after a drain the Node's volumes may take to detach: 120 unless set. 0 does not wait at all, and -1 waits for ever."
                        format: int32
                        maximum: 604800
                        minimum: -1
                        type: integer
                    required:
                    - vm
                    type: object
                required:
                - spec
                type: object
                x-kubernetes-validations:
                - fieldPath: .spec.vm.image
                  message: set either this or choices.image
                  optionalOldSelf: true
                  rule: "!((self.spec.vm.?image.orValue('') == '') != self.spec.?choices.?image.hasValue()) || (oldSelf.hasValue() && ((oldSelf.value().spec.vm.?image.orValue('') == '') != oldSelf.value().spec.?choices.?image.hasValue()))"
                - fieldPath: .spec.vm.instanceType
                  message: set either this or choices.instanceTypes
                  optionalOldSelf: true
                  rule: "!((self.spec.vm.?instanceType.orValue('') == '') == (size(self.spec.?choices.?instanceTypes.orValue([])) == 0)) || (oldSelf.hasValue() && ((oldSelf.value().spec.vm.?instanceType.orValue('') == '') == (size(oldSelf.value().spec.?choices.?instanceTypes.orValue([])) == 0)))"
                - fieldPath: .spec.vm.subnet
                  message: set either this, or else networkInterfaces or choices.subnets
                  optionalOldSelf: true
                  rule: "!(self.spec.?choices.?subnets.hasValue() ? self.spec.vm.?subnet.orValue('') != '' : (self.spec.vm.?subnet.orValue('') == '') == (size(self.spec.vm.?networkInterfaces.orValue([])) == 0)) || (oldSelf.hasValue() && (oldSelf.value().spec.?choices.?subnets.hasValue() ? oldSelf.value().spec.vm.?subnet.orValue('') != '' : (oldSelf.value().spec.vm.?subnet.orValue('') == '') == (size(oldSelf.value().spec.vm.?networkInterfaces.orValue([])) == 0)))"
                - fieldPath: .spec.vm.market.type
                  message: cannot stand beside choices.markets
                  optionalOldSelf: true
                  rule: "!(self.spec.vm.?market.?type.orValue('') != '' && size(self.spec.?choices.?markets.orValue([])) > 0) || (oldSelf.hasValue() && (oldSelf.value().spec.vm.?market.?type.orValue('') != '' && size(oldSelf.value().spec.?choices.?markets.orValue([])) > 0))"
                - fieldPath: .spec.choices.image
                  message: >-
                    needs owners, ids or an ssmParameter, since anyone can publish an image under
                    any name
                  optionalOldSelf: true
                  rule: "!(self.spec.?choices.?image.hasValue() && self.spec.choices.image.?ssmParameter.orValue('') == '' && size(self.spec.choices.image.?owners.orValue([])) == 0 && size(self.spec.choices.image.?ids.orValue([])) == 0) || (oldSelf.hasValue() && (oldSelf.value().spec.?choices.?image.hasValue() && oldSelf.value().spec.choices.image.?ssmParameter.orValue('') == '' && size(oldSelf.value().spec.choices.image.?owners.orValue([])) == 0 && size(oldSelf.value().spec.choices.image.?ids.orValue([])) == 0))"
                - fieldPath: .spec.pinnedImages
                  message: needs choices.image
                  optionalOldSelf: true
                  rule: "!(size(self.spec.?pinnedImages.orValue({})) > 0 && !self.spec.?choices.?image.hasValue()) || (oldSelf.hasValue() && (size(oldSelf.value().spec.?pinnedImages.orValue({})) > 0 && !oldSelf.value().spec.?choices.?image.hasValue()))"
                - fieldPath: .spec.vm.securityGroups
                  message: "cannot stand beside networkInterfaces: set it on each interface"
                  optionalOldSelf: true
                  rule: "!(size(self.spec.vm.?securityGroups.orValue([])) > 0 && size(self.spec.vm.?networkInterfaces.orValue([])) > 0) || (oldSelf.hasValue() && (size(oldSelf.value().spec.vm.?securityGroups.orValue([])) > 0 && size(oldSelf.value().spec.vm.?networkInterfaces.orValue([])) > 0))"
                - fieldPath: .spec.vm.networkInterfaces
                  message: an interface needs a subnet or an id
                  optionalOldSelf: true
                  rule: "!(size(self.spec.vm.?networkInterfaces.orValue([])) > 0 && !self.spec.?choices.?subnets.hasValue() && self.spec.vm.networkInterfaces[0].?subnet.orValue('') == '' && self.spec.vm.networkInterfaces[0].?id.orValue('') == '') || (oldSelf.hasValue() && (size(oldSelf.value().spec.vm.?networkInterfaces.orValue([])) > 0 && !oldSelf.value().spec.?choices.?subnets.hasValue() && oldSelf.value().spec.vm.networkInterfaces[0].?subnet.orValue('') == '' && oldSelf.value().spec.vm.networkInterfaces[0].?id.orValue('') == ''))"
                - fieldPath: .spec.vm.market.maxPrice
                  message: needs the market type spot
                  optionalOldSelf: true
                  rule: "!(self.spec.vm.?market.?maxPrice.orValue('') != '' && self.spec.vm.?market.?type.orValue('') != 'spot' && size(self.spec.?choices.?markets.orValue([])) == 0) || (oldSelf.hasValue() && (oldSelf.value().spec.vm.?market.?maxPrice.orValue('') != '' && oldSelf.value().spec.vm.?market.?type.orValue('') != 'spot' && size(oldSelf.value().spec.?choices.?markets.orValue([])) == 0))"
                - fieldPath: .spec.region
                  message: must be a region's name, such as eu-west-1
                  optionalOldSelf: true
                  rule: "!(self.spec.region == self.spec.region && !self.spec.region.matches('^ *([a-z]+(-[a-z]+)+-[0-9]+)? *$')) || (oldSelf.hasValue() && (oldSelf.value().spec.region == self.spec.region && !self.spec.region.matches('^ *([a-z]+(-[a-z]+)+-[0-9]+)? *$')))"
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: maxSurge and maxUnavailable cannot both be zero, or no update could begin
              rule: "!(string(self.maxSurge) in ['0', '0%'] && string(self.maxUnavailable) in ['0', '0%'])"
            - message: set both minReplicas and maxReplicas, or neither
              rule: has(self.minReplicas) == has(self.maxReplicas)
            - message: minReplicas cannot be more than maxReplicas
              rule: self.?minReplicas.orValue(0) <= self.?maxReplicas.orValue(10000)
          status:
            description: The state of the pool's machines.
            properties:
              awaitsMachinesUntil:
                description: >-
                  Until when a restored pool waits for its machines to be restored, before it
                  makes new ones.
                format: date-time
                type: string
              backoff:
                description: Slows down replacement while new machines keep failing.
                properties:
                  firstTime:
                    description: >-
                      When the first round was. Only a machine that was made since can be a
                      replacement.
                    format: date-time
                    type: string
                  lastTime:
                    description: When the latest round was.
                    format: date-time
                    type: string
                  rounds:
                    description: How many rounds there have been, with no quiet hour between them.
                    format: int64
                    maximum: 4294967295
                    minimum: 0
                    type: integer
                required:
                - lastTime
                - rounds
                type: object
              conditions:
                description: "`Available`, `MachinesReady`, `RollingOut`, and those that others have set."
                items:
                  description: One aspect of an object's state, in the form of `metav1.Condition`.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this was worked out from.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in CamelCase.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect, such as `Ready`.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              desiredReplicas:
                description: How many machines the pool is scaling to.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              failedMachines:
                description: >-
                  Up to 20 machines that have a failure, a failed look-up included. The commonest
                  cause comes first, and as many causes as possible are listed.
                items:
                  description: A machine that has a failure.
                  properties:
                    code:
                      description: Who must act.
                      type: string
                    finding:
                      description: "For a `NodeStartupTimeout`: the name of its likeliest cause, such as `VersionSkew`."
                      type: string
                    firstSeen:
                      description: When it began.
                      format: date-time
                      type: string
                    message:
                      description: What happened.
                      type: string
                    name:
                      description: The machine's name.
                      type: string
                    operation:
                      description: What failed.
                      enum:
                      - Create
                      - Get
                      - HealthCheck
                      - Delete
                      type: string
                    providerID:
                      description: Its VM, if it has one.
                      type: string
                    reason:
                      description: The stable name of the cause.
                      type: string
                    remedy:
                      description: What to do about it.
                      type: string
                    retry:
                      description: Whether it can pass with nobody acting.
                      enum:
                      - Retryable
                      - Permanent
                      type: string
                  required:
                  - code
                  - firstSeen
                  - message
                  - name
                  - operation
                  - reason
                  - retry
                  type: object
                type: array
              failedReplicas:
                default: 0
                description: >-
                  Machines that have failed, those being deleted included. One that cannot be
                  looked at has not.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              images:
                description: "For a template with `choices.image`: the images that the pool has pinned."
                properties:
                  foundBy:
                    default: ""
                    description: A hash of the look-up and its region.
                    type: string
                  newer:
                    additionalProperties:
                      type: string
                    description: What the look-up finds now, where that is another image.
                    type: object
                  pinned:
                    additionalProperties:
                      type: string
                    default: {}
                    description: The ids that its machines are launched from, by architecture.
                    type: object
                type: object
              joinTokens:
                description: "With `joinToken`: the tokens that the controller has yet to delete."
                items:
                  description: A bootstrap token that a pool has made, without its secret part.
                  properties:
                    expiresAt:
                      description: When it stops working.
                      format: date-time
                      type: string
                    id:
                      description: The token's public id. Its Secret in kube-system is named `bootstrap-token-ID`.
                      pattern: ^[a-z0-9]{6}$
                      type: string
                  required:
                  - expiresAt
                  - id
                  type: object
                type: array
              nextReplacementTime:
                description: When the next machine is to be replaced, unless it recovers.
                format: date-time
                type: string
              readyReplicas:
                default: 0
                description: Those of them that are ready.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              reason:
                description: "The pool in one word: the commonest failure, or else what it is waiting for."
                type: string
              recentFailures:
                description: >-
                  The last 10 causes of the past day, newest first, whether or not they still
                  apply.
                items:
                  description: >-
                    A cause, that is an operation, a reason and any finding, which has failed a
                    machine.
                  properties:
                    code:
                      description: Who must act.
                      type: string
                    finding:
                      description: "For a `NodeStartupTimeout`: the name of its likeliest cause, such as `VersionSkew`."
                      type: string
                    firstSeen:
                      description: When it began.
                      format: date-time
                      type: string
                    lastSeen:
                      description: When it was last seen, to within a minute.
                      format: date-time
                      type: string
                    message:
                      description: What happened.
                      type: string
                    name:
                      description: The machine's name.
                      type: string
                    operation:
                      description: What failed.
                      enum:
                      - Create
                      - Get
                      - HealthCheck
                      - Delete
                      type: string
                    providerID:
                      description: Its VM, if it has one.
                      type: string
                    reason:
                      description: The stable name of the cause.
                      type: string
                    remedy:
                      description: What to do about it.
                      type: string
                    retry:
                      description: Whether it can pass with nobody acting.
                      enum:
                      - Retryable
                      - Permanent
                      type: string
                  required:
                  - code
                  - firstSeen
                  - lastSeen
                  - message
                  - name
                  - operation
                  - reason
                  - retry
                  type: object
                type: array
              replicas:
                default: 0
                description: Machines that are not being deleted.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              retriedAt:
                description: >-
                  When the user data last changed, or a retry was asked for. An older machine
                  whose Node does not join is replaced with no wait.
                format: date-time
                type: string
              selector:
                description: >-
                  The label selector of the pool's Machines and Nodes. A HorizontalPodAutoscaler
                  scales nothing that has no selector.
                type: string
              setAsideMachines:
                description: >-
                  The machines that would have been replaced but for the annotation
                  `vmdriver.internal/hold`. They do not count towards `replicas`.
                items:
                  maxLength: 253
                  type: string
                maxItems: 10000
                type: array
              unknownReplicas:
                description: Machines whose VM cannot be looked at, as during an outage of EC2.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              updatedReplicas:
                default: 0
                description: Those of them that were made from the current template.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              userDataDigest:
                description: A salted hash of the user data, to notice when that changes.
                type: string
            type: object
        required:
        - spec
        title: MachinePool
        type: object
        x-kubernetes-validations:
        - message: the name labels the pool's machines, so it can have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
