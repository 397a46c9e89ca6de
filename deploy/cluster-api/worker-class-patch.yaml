# Adds the worker class vmdriver-worker to a ClusterClass, beside those that it has:
#
#   kubectl patch clusterclass NAME --type json --patch-file worker-class-patch.yaml
- op: add
  path: /spec/workers/machineDeployments/-
  value:
    class: vmdriver-worker
    bootstrap:
      templateRef:
        apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
        kind: KubeadmConfigTemplate
        name: vmdriver-worker
    infrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
        kind: VmdriverMachineTemplate
        name: vmdriver-worker
    # Replaces the Machines that the provider marks, because their VM is dead or AWS is about to end it.
    healthCheck:
      checks:
        nodeStartupTimeoutSeconds: 900
        unhealthyNodeConditions:
          - {type: Ready, status: Unknown, timeoutSeconds: 600}
# The image follows each Cluster's version. If the ClusterClass has no patches yet, take "/-" off this
# path and make the value a list.
- op: add
  path: /spec/patches/-
  value:
    name: vmdriver-worker-image
    definitions:
      - selector:
          apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
          kind: VmdriverMachineTemplate
          matchResources:
            machineDeploymentClass: {names: [vmdriver-worker]}
        jsonPatches:
          - op: replace
            path: /spec/template/spec/choices/image/name
            valueFrom:
              template: "capa-ami-ubuntu-24.04-{{ .builtin.machineDeployment.version }}-*"
