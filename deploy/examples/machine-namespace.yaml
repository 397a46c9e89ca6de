# A namespace for Machines, apart from the controller's. Name it to the controller too:
#   kubectl -n vmdriver-system create configmap vmdriver \
#     --from-literal=cluster=prod --from-literal=machineNamespace=machines
apiVersion: v1
kind: Namespace
metadata:
  name: machines
---
# A ClusterRole, since a Role would be deleted with the namespace. It is bound in that namespace alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdriver-controller-machines
rules:
  - apiGroups: [vmdriver.internal]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [vmdriver.internal]
    resources: [machinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [vmdriver.internal]
    resources: [machines/status, machinepools/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # For the finalizer that keeps the binding below until the namespace's last VM is gone.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [vmdriver-controller-machines]
    verbs: [get, patch]
  # To see whether that namespace is being deleted. The binding grants this for no other.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vmdriver-controller-machines
  namespace: machines
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vmdriver-controller-machines}
subjects:
  - {kind: ServiceAccount, name: vmdriver-controller, namespace: vmdriver-system}
