# A pool of workers for a running EKS cluster of CAPA's. They take their region, subnets, security
# groups, SSH key and tags from its AWSManagedControlPlane, which must admit their role: see
# docs/cluster-api.md.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER_NAME}-${POOL_NAME:=vmdriver}
spec:
  clusterName: ${CLUSTER_NAME}
  replicas: ${WORKER_MACHINE_COUNT}
  selector:
    matchLabels: {}
  template:
    spec:
      clusterName: ${CLUSTER_NAME}
      version: ${KUBERNETES_VERSION}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: NodeadmConfigTemplate
          name: ${CLUSTER_NAME}-${POOL_NAME:=vmdriver}
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: VmdriverMachineTemplate
        name: ${CLUSTER_NAME}-${POOL_NAME:=vmdriver}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: VmdriverMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-${POOL_NAME:=vmdriver}
spec:
  template:
    spec:
      credentialsSecretRef:
        name: ${VMDRIVER_CREDENTIALS_SECRET:=vmdriver-aws}
      vm:
        instanceProfile: ${AWS_NODE_INSTANCE_PROFILE:=nodes.cluster-api-provider-aws.sigs.k8s.io}
      choices:
        # Amazon Linux 2023 for x86. The variable's characters 1 to 4 are the 1.34 of v1.34.0.
        image:
          ssmParameter: /aws/service/eks/optimized-ami/${KUBERNETES_VERSION:1:4}/amazon-linux-2023/x86_64/standard/recommended/image_id
        instanceTypes: [${AWS_NODE_MACHINE_TYPES:=m6i.large,m6a.large,m5.large}]
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: NodeadmConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-${POOL_NAME:=vmdriver}
spec:
  template: {}
---
# Replaces the Machines that the provider marks, because their VM is dead or AWS is about to end it.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: ${CLUSTER_NAME}-${POOL_NAME:=vmdriver}
spec:
  clusterName: ${CLUSTER_NAME}
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: ${CLUSTER_NAME}-${POOL_NAME:=vmdriver}
  checks:
    # Later than the provider's 600, so that a Node that never joins shows its cause first.
    nodeStartupTimeoutSeconds: 900
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 600}
