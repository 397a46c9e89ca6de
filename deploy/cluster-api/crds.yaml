# Generated from controller/src/cluster_api/kinds.rs by
#   UPDATE_CRDS=1 cargo test --test reconcile crds
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: vmdrivermachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: VmdriverMachine
    plural: vmdrivermachines
    singular: vmdrivermachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.instanceType
      name: Type
      type: string
    - jsonPath: .status.market
      name: Market
      type: string
    - jsonPath: .spec.providerID
      name: Provider-ID
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The EC2 VM of one worker Machine.
        properties:
          spec:
            description: What to launch, and which VM came of it.
            properties:
              choices:
                description: "What `vm` leaves open: an image to look up, and the types, subnets and markets to try."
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
              clusterName:
                description: >-
                  The name in the VM's tag `kubernetes.io/cluster/<name>`. If it is unset, the
                  provider fills in the EKS cluster's name, or else the Cluster's.
                maxLength: 106
                minLength: 1
                type: string
              credentialsSecretRef:
                description: >-
                  A Secret with `accessKeyID` and `secretAccessKey`, or `roleARN`, or both. With
                  no Secret, the cluster's `identityRef` applies. With neither, or with no key, the
                  driver's own identity is used, which the provider's operator has to allow for
                  this namespace.
                properties:
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              identityRef:
                description: >-
                  The identity of CAPA's that a machine with no `credentialsSecretRef` acts as.
                  Until a VM may exist, the provider sets it to the cluster's.
                properties:
                  kind:
                    description: "`AWSClusterControllerIdentity`, `AWSClusterRoleIdentity` or `AWSClusterStaticIdentity`."
                    maxLength: 63
                    type: string
                  name:
                    description: The identity's name.
                    maxLength: 253
                    type: string
                required:
                - kind
                - name
                type: object
              nodeStartupTimeoutSeconds:
                description: "How long after the launch the Node may take to become Ready: 600 unless set. From half this time until its end, the provider looks for the cause of the delay."
                format: int32
                maximum: 604800
                minimum: 1
                type: integer
              providerID:
                description: The VM's id, as in its Node's `spec.providerID`. The provider sets it.
                maxLength: 512
                minLength: 1
                type: string
              region:
                description: >-
                  The AWS region, or "" for the driver's own. If it is unset, the provider fills
                  in that of the AWSCluster or AWSManagedControlPlane, or else "".
                maxLength: 64
                type: string
              vm:
                default: {}
                description: The VM. Its user data is the Machine's bootstrap data.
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
            type: object
          status:
            description: The state of the VM.
            properties:
              addresses:
                description: The VM's addresses and host names.
                items:
                  properties:
                    address:
                      description: The address or the name.
                      type: string
                    type:
                      description: "`InternalIP`, `ExternalIP`, `InternalDNS` or `ExternalDNS`."
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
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
              failureDomain:
                description: The VM's availability zone.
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
              initialization:
                description: Tells Cluster API when to take the provider id and the addresses.
                properties:
                  provisioned:
                    description: The VM has run, so the provider id will not change any more.
                    type: boolean
                required:
                - provisioned
                type: object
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
              interruptible:
                description: >-
                  True for a spot VM. Cluster API then labels the Node
                  `cluster.x-k8s.io/interruptible`.
                type: boolean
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
        title: VmdriverMachine
        type: object
        x-kubernetes-validations:
        - message: spec.region cannot change, since the VM would be lost
          rule: "!has(oldSelf.spec.region) || (has(self.spec.region) && self.spec.region == oldSelf.spec.region)"
        - message: spec.clusterName cannot change, since the VM would be lost
          rule: "!has(oldSelf.spec.clusterName) || (has(self.spec.clusterName) && self.spec.clusterName == oldSelf.spec.clusterName)"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: vmdrivermachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: VmdriverMachineTemplate
    plural: vmdrivermachinetemplates
    singular: vmdrivermachinetemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Resolved")].reason
      name: Reason
      type: string
    - jsonPath: .status.capacity.cpu
      name: CPU
      type: string
    - jsonPath: .status.capacity.memory
      name: Memory
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What a MachineDeployment launches.
        properties:
          spec:
            description: What each machine is made from.
            properties:
              template:
                description: >-
                  Cluster API copies it into each new VmdriverMachine. An edit does not reach
                  those that exist.
                properties:
                  metadata:
                    description: For each VmdriverMachine.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Its annotations.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Its labels.
                        type: object
                    type: object
                  spec:
                    description: What to launch, where and as whom.
                    properties:
                      choices:
                        description: "What `vm` leaves open: an image to look up, and the types, subnets and markets to try."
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
                      clusterName:
                        description: >-
                          The name in the VM's tag `kubernetes.io/cluster/<name>`. If it is unset, the
                          provider fills in the EKS cluster's name, or else the Cluster's.
                        maxLength: 106
                        minLength: 1
                        type: string
                      credentialsSecretRef:
                        description: >-
                          A Secret with `accessKeyID` and `secretAccessKey`, or `roleARN`, or both. With
                          no Secret, the cluster's `identityRef` applies. With neither, or with no key, the
                          driver's own identity is used, which the provider's operator has to allow for
                          this namespace.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      nodeStartupTimeoutSeconds:
                        description: "How long after the launch the Node may take to become Ready: 600 unless set. From half this time until its end, the provider looks for the cause of the delay."
                        format: int32
                        maximum: 604800
                        minimum: 1
                        type: integer
                      region:
                        description: >-
                          The AWS region, or "" for the driver's own. If it is unset, the provider fills
                          in that of the AWSCluster or AWSManagedControlPlane, or else "".
                        maxLength: 64
                        type: string
                      vm:
                        default: {}
                        description: The VM. Its user data is the Machine's bootstrap data.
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
                    type: object
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            description: What the cluster autoscaler needs to know to scale up from no machines.
            properties:
              capacity:
                additionalProperties:
                  type: string
                description: >-
                  The CPUs, memory and GPUs that a machine has, whichever of the instance types
                  it gets.
                type: object
              conditions:
                description: "`Resolved`, which says whether the image, types, subnets and groups were found."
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
              nodeInfo:
                description: What a machine's Node will say of itself.
                properties:
                  architecture:
                    description: "`amd64` or `arm64`. Unset if the instance types differ in it."
                    type: string
                  operatingSystem:
                    description: The template's label `kubernetes.io/os`, or else `linux`.
                    type: string
                required:
                - operatingSystem
                type: object
            type: object
        required:
        - spec
        title: VmdriverMachineTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
