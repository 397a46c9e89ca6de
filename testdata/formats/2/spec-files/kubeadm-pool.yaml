# Workers for a kubeadm cluster of 1.31 or later, which the join configuration's v1beta4 needs. Replace
# each value that is marked CHANGE, and then check the pool:
#
#   vmdriver validate --file deploy/examples/kubeadm-pool.yaml --cluster demo
#
# As it stands it fits the account of `vmdriver serve --mock`. Its user data has never run on a VM.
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
      # CHANGE all three, from "kubeadm token create --print-join-command". A token expires after
      # a day unless --ttl says otherwise. Update this Secret before then, or new VMs cannot join.
      bootstrapToken:
        apiServerEndpoint: api.example.com:6443
        token: abcdef.0123456789abcdef
        caCertHashes: ["sha256:0000000000000000000000000000000000000000000000000000000000000000"]
    nodeRegistration:
      name: $name
      kubeletExtraArgs:
        # The controller knows a VM's Node by this id.
        - {name: provider-id, value: "aws:///$zone/$instance"}
        # Add this if the cluster runs AWS's cloud controller manager:
        # - {name: cloud-provider, value: external}
    END
    umask 022
    kubeadm join --config /run/kubeadm-join.yaml
---
apiVersion: vmdriver.internal/v1alpha1
kind: MachinePool
metadata:
  name: kubeadm-workers
spec:
  replicas: 3
  maxSurge: 1
  maxUnavailable: 0
  # Repair stops while more than this are unhealthy, since the cause is then unlikely to be the VMs.
  maxUnhealthy: 40%
  template:
    spec:
      # With no credentialsSecretRef, the driver's own AWS identity is used.
      region: us-east-1 # CHANGE
      userDataSecretRef: {name: kubeadm-join}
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
