# Self-managed workers for an EKS cluster. Replace each value that is marked CHANGE, and then check
# the pool:
#
#   vmdriver validate --file deploy/examples/eks-pool.yaml --cluster demo
#
# The controller's --cluster must be the EKS cluster's name, and the instance profile's role needs an
# access entry of the type EC2_LINUX. As it stands the pool fits the account of `vmdriver serve
# --mock`. Its user data has never run on a VM.
apiVersion: v1
kind: Secret
metadata:
  name: eks-join
stringData:
  # Read by nodeadm, which also sets the Node's provider id. CHANGE all four values, from
  # "aws eks describe-cluster".
  userData: |
    apiVersion: node.eks.aws/v1alpha1
    kind: NodeConfig
    spec:
      cluster:
        name: demo
        apiServerEndpoint: https://api.example.com
        certificateAuthority: VGhlIGNsdXN0ZXIncyBDQQ==
        cidr: 172.20.0.0/16
      kubelet:
        flags:
          # It keeps pods off until the controller has put the pool's labels and taints on the Node.
          - --register-with-taints=startup-taint.cluster-autoscaler.kubernetes.io/vmdriver:NoSchedule
---
apiVersion: vmdriver.internal/v1alpha1
kind: MachinePool
metadata:
  name: eks-workers
spec:
  # For cluster-autoscaler, set minReplicas and maxReplicas in its place.
  replicas: 3
  maxSurge: 1
  maxUnavailable: 0
  # Repair stops while more than this are unhealthy, since the cause is then unlikely to be the VMs.
  maxUnhealthy: 40%
  # Replace each machine after 30 days. That also brings those that fell back to on-demand back to spot.
  maxAgeSeconds: 2592000
  # The pool says when AWS has published a newer image, and rolls to it only when you ask.
  imageUpdates: Manual
  template:
    spec:
      # With no credentialsSecretRef, the driver's own AWS identity is used.
      region: us-east-1 # CHANGE
      userDataSecretRef: {name: eks-join}
      nodeLabels: {node-role.kubernetes.io/worker: ""}
      nodeStartupTimeoutSeconds: 600
      # Repair: replace a machine whose Node has not been Ready for this long.
      nodeUnhealthyTimeoutSeconds: 300
      vm:
        instanceProfile: nodes # CHANGE
        blockDevices:
          - {sizeGib: 50, volumeType: gp3, encrypted: true}
        # IMDSv2 only. One hop keeps pods outside the host's network from taking the node's role.
        metadataOptions: {tokensRequired: true, hopLimit: 1}
      choices:
        image:
          # CHANGE the version to the cluster's. A parameter holds an image for one architecture.
          ssmParameter: /aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id
        instanceTypes: [m7i.large, m6i.large, m6a.large]
        subnets:
          tags:
            kubernetes.io/cluster/demo: "" # CHANGE
            kubernetes.io/role/internal-elb: "1"
        securityGroups:
          # The group that EKS made for the cluster.
          - tags: {"aws:eks:cluster-name": demo} # CHANGE
        markets: [spot, on-demand]
