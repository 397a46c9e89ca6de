apiVersion: v1
kind: ServiceAccount
metadata:
  name: vmdriver-cluster-api
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdriver-cluster-api
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [vmdrivermachines]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [vmdrivermachinetemplates]
    verbs: [list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [vmdrivermachines/status, vmdrivermachinetemplates/status]
    verbs: [patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [list, watch]
  # The patch is for the annotation that asks for a replacement.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch, patch]
  # What workers inherit beside CAPA.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - awsclusters
      - awsclustercontrolleridentities
      - awsclusterroleidentities
      - awsclusterstaticidentities
    verbs: [get]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [awsmanagedcontrolplanes]
    verbs: [get]
  # Bootstrap data and credentials. The patch is for the finalizer that keeps credentials until their
  # last VM is gone, and for the label that makes clusterctl move them.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
  # The UID of kube-system tells this cluster's VMs from those of another cluster with the same name.
  # An identity of CAPA's can allow namespaces by their labels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vmdriver-cluster-api
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vmdriver-cluster-api}
subjects:
  - {kind: ServiceAccount, name: vmdriver-cluster-api}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vmdriver-cluster-api
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vmdriver-cluster-api]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vmdriver-cluster-api
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vmdriver-cluster-api}
subjects:
  - {kind: ServiceAccount, name: vmdriver-cluster-api}
