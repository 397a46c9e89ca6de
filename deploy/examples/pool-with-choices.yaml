# A pool that names no id, and falls back when EC2 has no capacity. It uses the Secrets of pool.yaml, and
# works as it stands on the mock cloud.
apiVersion: vmdriver.internal/v1alpha1
kind: MachinePool
metadata:
  name: flexible
spec:
  replicas: 4
  # Or Automatic, to roll whenever the look-up finds a newer image.
  imageUpdates: Manual
  template:
    spec:
      region: us-east-1
      credentialsSecretRef: {name: aws}
      userDataSecretRef: {name: bootstrap}
      vm:
        instanceProfile: nodes
      choices:
        image: {name: node-*, owners: [self]}
        instanceTypes: [m6i.large, m6a.large, m5.large]
        markets: [spot, on-demand]
        subnets:
          tags: {tier: nodes}
        securityGroups:
          - tags: {tier: nodes}
