# A cluster as clusterctl's templates write one: no image, subnet or security group is named.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: demo
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSCluster, name: demo}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSCluster
metadata:
  name: demo
spec:
  region: us-east-1
  sshKeyName: admin
  additionalTags: {team: platform}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: demo
spec:
  version: v1.34.0
  machineTemplate:
    spec:
      infrastructureRef: {kind: AWSMachineTemplate, name: demo-control-plane}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: demo-control-plane
spec:
  template:
    spec:
      instanceType: m5.large
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: demo-workers
spec:
  clusterName: demo
  template:
    spec:
      version: v1.34.0
      failureDomain: us-east-1b
      infrastructureRef: {kind: AWSMachineTemplate, name: demo-workers}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: demo-workers
  namespace: clusters
spec:
  template:
    metadata:
      labels: {pool: a}
    spec:
      instanceType: m6i.large
      iamInstanceProfile: nodes
      sshKeyName: ""
      rootVolume: {size: 40}
      cloudInit: {secureSecretsBackend: secrets-manager}
