# Workers for a kubeadm cluster of 1.31 or later, which the join configuration's v1beta4 needs. Replace
# each value that is marked CHANGE, and then check the pool:
#
#   vmdriver validate --file deploy/examples/kubeadm-pool.yaml --cluster demo
#
# The controller needs --join-tokens and the rights in join-tokens.yaml: in the chart, joinTokens=true.
# As it stands the pool fits the account of `vmdriver serve --mock`. Its user data is tested on a Debian
# VM under qemu, and has never run on EC2.
apiVersion: v1
kind: Secret
metadata:
  name: kubeadm-join
stringData:
  userData: |
    #!/bin/bash
    set -euo pipefail
    imds=http://169.254.169.254/latest
    session=$(curl -fsS --retry 5 -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 300' $imds/api/token)
    metadata() { curl -fsS --retry 5 -H "X-aws-ec2-metadata-token: $session" "$imds/meta-data/$1"; }
    # Where the VPC's DHCP options list several domains, there is a name for each.
    name=$(metadata local-hostname | cut -d ' ' -f 1)
    zone=$(metadata placement/availability-zone)
    instance=$(metadata instance-id)

    umask 077
    cat >/run/kubeadm-join.yaml <<END
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: JoinConfiguration
    discovery:
      bootstrapToken:
        # The controller puts a short-lived token here.
        token: __VMDRIVER_JOIN_TOKEN__
        # CHANGE both, from "kubeadm token create --print-join-command --ttl 1s". Neither is secret.
        apiServerEndpoint: api.example.com:6443
        caCertHashes: ["sha256:0000000000000000000000000000000000000000000000000000000000000000"]
    nodeRegistration:
      name: $name
      taints:
        # It keeps pods off until the controller has put the pool's labels and taints on the Node.
        - {key: startup-taint.cluster-autoscaler.kubernetes.io/vmdriver, effect: NoSchedule}
      kubeletExtraArgs:
        # The controller knows a VM's Node by this id.
        - {name: provider-id, value: "aws:///$zone/$instance"}
        # Add this if the cluster runs AWS's cloud controller manager:
        # - {name: cloud-provider, value: external}
    END
    umask 022
    # If the Node never joins, the controller finds the cause in what this prints to the console.
    kubeadm join --v=1 --config /run/kubeadm-join.yaml || { journalctl -u kubelet -n 20 --no-pager; exit 1; }
---
apiVersion: vmdriver.internal/v1alpha1
kind: MachinePool
metadata:
  name: kubeadm-workers
spec:
  # For cluster-autoscaler, set minReplicas and maxReplicas in its place.
  replicas: 3
  maxSurge: 1
  maxUnavailable: 0
  # Repair stops while more than this are unhealthy, since the cause is then unlikely to be the VMs.
  maxUnhealthy: 40%
  # Replace each machine after 30 days. That also brings those that fell back to on-demand back to spot.
  maxAgeSeconds: 2592000
  joinToken: {}
  template:
    spec:
      # With no credentialsSecretRef, the driver's own AWS identity is used.
      region: us-east-1 # CHANGE
      userDataSecretRef: {name: kubeadm-join}
      nodeLabels: {node-role.kubernetes.io/worker: ""}
      nodeStartupTimeoutSeconds: 600
      # Repair: replace a machine whose Node has not been Ready for this long.
      nodeUnhealthyTimeoutSeconds: 300
      vm:
        instanceProfile: nodes # CHANGE
        blockDevices:
          - {sizeGib: 50, volumeType: gp3, encrypted: true}
        # IMDSv2 only. One hop keeps pods outside the host's network from reading the join token.
        metadataOptions: {tokensRequired: true, hopLimit: 1}
      choices:
        # CHANGE to your images with kubeadm, the kubelet and a container runtime. The newest for
        # each architecture is taken.
        image: {name: node-*, owners: [self]}
        instanceTypes: [m7i.large, m6i.large, m6a.large, m7g.large]
        subnets:
          tags: {tier: nodes} # CHANGE
        securityGroups:
          - tags: {tier: nodes} # CHANGE
        markets: [spot, on-demand]
