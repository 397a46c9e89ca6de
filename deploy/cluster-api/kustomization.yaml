# The provider for Cluster API, with the driver as its sidecar. scripts/clusterctl-files turns it into
# a repository for clusterctl, and docs/cluster-api.md says how to use it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: vmdriver-cluster-api-system
labels:
  - pairs: {cluster.x-k8s.io/provider: infrastructure-vmdriver}
resources:
  - namespace.yaml
  - crds.yaml
  - rbac.yaml
  - deployment.yaml
  - disruption-budget.yaml
images:
  # No image is published: build the Dockerfile, push it, and name it here.
  - name: vmdriver
    newName: registry.invalid/vmdriver
    newTag: 0.2.0
