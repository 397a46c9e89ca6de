# Sets every field of Gardener's providerSpec for AWS.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: batch-z1
provider: AWS
providerSpec:
  apiVersion: mcm.gardener.cloud/v1alpha1
  region: eu-central-1
  ami: ami-0a1
  machineType: c6a.xlarge
  iam:
    arn: arn:aws:iam::123456789012:instance-profile/batch
  keyName: bastion
  ebsOptimized: true
  monitoring: true
  srcAndDstChecksEnabled: false
  spotPrice: "0.10"
  instanceMarketOptions:
    marketType: spot
  blockDevices:
    - deviceName: /dev/sdf
      ebs:
        volumeSize: 200
        volumeType: gp3
        iops: 4000
        throughput: 250
        encrypted: true
        kmsKeyID: alias/batch
        snapshotID: snap-0b2
        deleteOnTermination: false
    - deviceName: /root
      ebs: {volumeSize: 30, volumeType: gp2, iops: 0, encrypted: false}
    - deviceName: /dev/sdg
      virtualName: ephemeral0
    - deviceName: /dev/sdh
      noDevice: "true"
  networkInterfaces:
    - subnetID: subnet-0c3
      securityGroupIDs: [sg-0d4, sg-0e5]
      associatePublicIPAddress: false
      ipv6AddressCount: 1
      ipv6PrefixCount: 2
      deleteOnTermination: false
      description: pods
    - subnetID: subnet-0c3
      interfaceType: efa-only
      networkCardIndex: 1
      deviceIndex: 0
  capacityReservation:
    capacityReservationPreference: capacity-reservations-only
    capacityReservationId: cr-0f6
    capacityReservationResourceGroupArn: arn:aws:resource-groups:eu-central-1:123456789012:group/batch
  placement:
    groupId: pg-0a7
    partitionNumber: 3
    tenancy: host
    hostId: h-0b8
    affinity: host
  cpuOptions:
    coreCount: 2
    threadsPerCore: 1
    amdSevSnp: enabled
  instanceMetadataOptions:
    httpEndpoint: enabled
    httpTokens: required
    httpPutResponseHopLimit: 2
    httpProtocolIpv6: disabled
  tags:
    Name: not-the-name
    kubernetes.io/cluster/shoot--dev--blue: "1"
    kubernetes.io/role/node: "1"
    pool: batch
nodeTemplate:
  capacity: {cpu: 4}
secretRef:
  name: batch-z1
