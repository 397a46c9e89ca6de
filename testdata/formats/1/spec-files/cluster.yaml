# A cluster with two templates: one that says everything, and one that leaves much to look-ups.
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  name: ${CLUSTER}
spec:
  infrastructureRef:
    kind: AWSCluster
    name: ${CLUSTER}-aws
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSCluster
metadata:
  name: ${CLUSTER}-aws
spec:
  region: ${REGION:=us-east-1}
  sshKeyName: admin
  additionalTags:
    team: platform
    tier: shared
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: ${CLUSTER}-gpu
spec:
  template:
    spec:
      ami:
        id: ami-0a1
      instanceType: p5.48xlarge
      iamInstanceProfile: gpu
      sshKeyName: ""
      subnet:
        id: subnet-0c3
      securityGroupOverrides:
        node: sg-0d4
      additionalSecurityGroups:
        - id: sg-0e5
      publicIP: true
      assignPrimaryIPv6: enabled
      networkInterfaceType: efa
      additionalTags:
        tier: gpu
      rootVolume:
        size: 100
        type: gp3
        iops: 4000
        throughput: 250
        encryptionKey: alias/gpu
      nonRootVolumes:
        - deviceName: /dev/sdf
          size: 500
          encrypted: false
      marketType: CapacityBlock
      capacityReservationId: cr-0f6
      capacityReservationPreference: CapacityReservationsOnly
      placementGroupName: racks
      placementGroupPartition: 2
      hostID: h-0b8
      hostAffinity: host
      cpuOptions:
        confidentialCompute: AMDEncryptedVirtualizationNestedPaging
        nestedVirtualization: disabled
      instanceMetadataOptions:
        httpTokens: required
        instanceMetadataTags: disabled
      privateDnsName:
        hostnameType: resource-name
        enableResourceNameDnsARecord: true
        enableResourceNameDnsAAAARecord: false
---
apiVersion: v1
kind: Secret
metadata:
  name: bootstrap
stringData:
  token: join-token-s3cret
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: ${CLUSTER}-workers
spec:
  template:
    spec:
      imageLookupBaseOS: flatcar
      instanceType: ${TYPE}
      iamInstanceProfile: nodes
      subnet:
        filters:
          - name: tag:tier
            values: [private]
      spotMarketOptions: {}
      cloudInit:
        insecureSkipSecretsManager: true
