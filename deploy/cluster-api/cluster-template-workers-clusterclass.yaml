# The templates of the worker class vmdriver-worker, for a kubeadm ClusterClass of CAPA's.
# worker-class-patch.yaml adds that worker class to the ClusterClass.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: VmdriverMachineTemplate
metadata:
  name: vmdriver-worker
spec:
  template:
    spec:
      credentialsSecretRef:
        name: ${VMDRIVER_CREDENTIALS_SECRET:=vmdriver-aws}
      vm:
        instanceProfile: ${AWS_NODE_INSTANCE_PROFILE:=nodes.cluster-api-provider-aws.sigs.k8s.io}
      choices:
        # The images that the CAPA project publishes for trying it out.
        image:
          owners: ["${AWS_IMAGE_OWNER:=819546954734}"]
          name: "capa-ami-ubuntu-24.04-${KUBERNETES_VERSION}-*"
        instanceTypes: [${AWS_NODE_MACHINE_TYPES:=m6i.large,m6a.large,m5.large}]
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: vmdriver-worker
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ ds.meta_data.local_hostname }}"
          kubeletExtraArgs:
            - {name: cloud-provider, value: external}
