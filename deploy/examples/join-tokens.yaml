# The rights that the controller needs for pools with a joinToken. Give it --join-tokens too.
#
# It may not read or change any Secret in kube-system. But RBAC cannot tell a bootstrap token from
# other Secrets, so the policy below refuses to let it create or delete any but its own tokens.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vmdriver-controller-join-tokens
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: kube-system}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: [CREATE, DELETE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:vmdriver-system:vmdriver-controller'
  variables:
    - name: secret
      expression: "request.operation == 'DELETE' ? oldObject : object"
  validations:
    - expression: >-
        variables.secret.type == 'bootstrap.kubernetes.io/token' &&
        'vmdriver.internal/pool' in variables.secret.metadata.?labels.orValue({})
      message: vmdriver-controller may create and delete only its pools' bootstrap tokens
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vmdriver-controller-join-tokens
spec:
  policyName: vmdriver-controller-join-tokens
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vmdriver-controller-join-tokens
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vmdriver-controller-join-tokens
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vmdriver-controller-join-tokens}
subjects:
  - {kind: ServiceAccount, name: vmdriver-controller, namespace: vmdriver-system}
