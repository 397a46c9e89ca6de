# A pool that works as it stands on the mock cloud, whose key and ids these are.
apiVersion: v1
kind: Secret
metadata:
  name: aws
stringData:
  accessKeyID: AKIAMOCKCLOUDEXAMPLE
  secretAccessKey: mock-cloud-secret-key
---
apiVersion: v1
kind: Secret
metadata:
  name: bootstrap
stringData:
  userData: |
    #!/bin/sh
    echo "Join the cluster here."
---
apiVersion: vmdriver.internal/v1alpha1
kind: MachinePool
metadata:
  name: workers
spec:
  replicas: 3
  maxSurge: 1
  maxUnavailable: 0
  template:
    spec:
      region: us-east-1
      credentialsSecretRef: {name: aws}
      userDataSecretRef: {name: bootstrap}
      nodeUnhealthyTimeoutSeconds: 300
      vm:
        image: ami-0123456789abcdef0
        instanceType: m5.large
        instanceProfile: nodes
        subnet: subnet-0123456789abcdef0
        securityGroups: [sg-0123456789abcdef0]
        blockDevices:
          - {sizeGib: 50, volumeType: gp3}
