apiVersion: v1
kind: ServiceAccount
metadata:
  name: vmdriver-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vmdriver-controller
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
  # The patch is for the finalizer that keeps credentials until their last VM is gone.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vmdriver-controller]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vmdriver-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vmdriver-controller}
subjects:
  - {kind: ServiceAccount, name: vmdriver-controller}
---
# To follow, cordon, drain and remove Nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdriver-controller
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To remove first the machine whose drain no budget would block.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # Its UID tells this cluster's VMs from those of another cluster with the same name.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vmdriver-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vmdriver-controller}
subjects:
  - {kind: ServiceAccount, name: vmdriver-controller}
