# The controller, with the driver as its sidecar. docs/install.md says what to set first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: vmdriver-system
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
