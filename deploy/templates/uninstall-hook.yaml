{{- /*
Refuses `helm uninstall` while machines exist, since their VMs would run on. Helm's error shows the Job's
name, so the name says what to do.

The Job has permissions of its own, since the controller's go with the machines' namespace.
*/}}
{{- if ne .Values.mode "driver" }}
{{- $account := print (include "vmdriver.name" .) "-uninstall" }}
{{- $role := print $account (include "vmdriver.clusterWideSuffix" .) }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vmdriver.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "vmdriver.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}
rules:
  {{- if eq .Values.mode "controller" }}
  - apiGroups: [vmdriver.internal]
    resources: [machines, machinepools]
    verbs: [list]
  # To remove the controller's finalizer from its binding in the machines' namespace.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [vmdriver-controller-machines]
    verbs: [get, patch]
  {{- else }}
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [vmdrivermachines]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels: {{- include "vmdriver.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: vmdriver-delete-machines-first
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vmdriver.labels" . | nindent 4 }}
  annotations:
    {{- toYaml $hook | nindent 4 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  # A pod that cannot start, as with a wrong image, must not use up Helm's five minutes.
  activeDeadlineSeconds: 120
  template:
    metadata:
      labels: {{- merge (dict "app.kubernetes.io/name" $account) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "vmdriver.criticalPod" . | nindent 6 }}
      serviceAccountName: {{ $account }}
      restartPolicy: Never
      {{- if .Values.controller.volumeMounts }}
      volumes: {{- toYaml .Values.volumes | nindent 8 }}
      {{- end }}
      containers:
        - name: check
          {{- include "vmdriver.container" . | nindent 10 }}
          command: [{{ include "vmdriver.name" . }}]
          args:
            - --prepare-uninstall
          {{- include "vmdriver.controllerSettings" . | trimPrefix "\n" | nindent 10 }}
          resources: {{- toYaml .Values.controller.resources | nindent 12 }}
          {{- with .Values.controller.volumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
{{- end }}
