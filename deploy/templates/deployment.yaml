{{- $claim := include "vmdriver.journalClaim" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "vmdriver.metadata" . | nindent 2 }}
spec:
  {{- if $claim }}
  # A repeated call must reach a driver with the same journal, and only one Node can mount that.
  replicas: {{ min .Values.replicas 1 }}
  {{- else }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- if or $claim .Values.hostNetwork }}
  # The old pod goes first, to free its volume or its Node's ports. Unlike Recreate, this can be applied
  # over the default.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "vmdriver.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "vmdriver.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # A container reads a ConfigMap only when it starts, so new settings need new pods.
        checksum/settings: {{ include "vmdriver.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "vmdriver.criticalPod" . | nindent 6 }}
      serviceAccountName: {{ include "vmdriver.serviceAccount" . | quote }}
      # The driver takes up to 25 seconds to see launches through.
      terminationGracePeriodSeconds: 40
      {{- $ownPods := dict "matchLabels" (include "vmdriver.selector" . | fromYaml) }}
      {{- range .Values.topologySpreadConstraints }}
        {{- if not .labelSelector }}{{ $_ := set . "labelSelector" $ownPods }}{{ end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml . | nindent 8 }}
      {{- end }}
      volumes:
        {{- if eq .Values.mode "driver" }}
        {{- $secret := required "Set driver.tlsSecret. The driver alone serves only over mutual TLS." .Values.driver.tlsSecret }}
        - {{ include "vmdriver.tlsVolume" $secret | indent 10 | trim }}
        {{- else }}
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- end }}
        - name: journal
          {{- if $claim }}
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- if include "vmdriver.servesAutoscaler" . }}
        {{- $secret := required "Set autoscaler.tlsSecret. The autoscaler is served only over mutual TLS." .Values.autoscaler.tlsSecret }}
        - {{ include "vmdriver.tlsVolume" $secret | indent 10 | trim }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if eq .Values.mode "driver" }}
      # The driver never calls the API server. IRSA and Pod Identity mount tokens of their own.
      automountServiceAccountToken: false
      containers:
        - {{ include "vmdriver.driver" . | indent 10 | trim }}
      {{- else }}
      {{- if .Values.serviceAccount.existingName }}
      # That account may have turned this off.
      automountServiceAccountToken: true
      {{- end }}
      initContainers:
        - {{ include "vmdriver.driver" . | indent 10 | trim }}
      containers:
        - {{ include "vmdriver.controller" . | indent 10 | trim }}
      {{- end }}
