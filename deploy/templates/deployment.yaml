{{- $claim := include "vmdriver.journalClaim" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "vmdriver.metadata" . | nindent 2 }}
spec:
  {{- if $claim }}
  # A repeated call must reach a driver with the same journal, and only one Node can mount that.
  replicas: {{ min .Values.replicas 1 }}
  # The old pod goes first, to free the volume. Unlike Recreate, this can be applied over the default.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- else }}
  replicas: {{ .Values.replicas }}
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
      {{- include "vmdriver.pod" . | nindent 6 }}
      serviceAccountName: {{ include "vmdriver.name" . | quote }}
      # The driver takes up to 25 seconds to see launches through.
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "vmdriver.selector" . | nindent 14 }}
      {{- if eq .Values.mode "driver" }}
      # The driver never calls the API server. IRSA and Pod Identity mount tokens of their own.
      automountServiceAccountToken: false
      volumes:
        - name: tls
          secret:
            secretName: {{ required "Set driver.tlsSecret. The driver alone serves only over mutual TLS." .Values.driver.tlsSecret | quote }}
            # So that a missing key stops the mount, with an event that names it.
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
              - {key: ca.crt, path: ca.crt}
        - name: journal
          {{- if $claim }}
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
      containers:
        - {{ include "vmdriver.driver" . | indent 10 | trim }}
      {{- else }}
      volumes:
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: journal
          emptyDir: {}
      initContainers:
        - {{ include "vmdriver.driver" . | indent 10 | trim }}
      containers:
        - {{ include "vmdriver.controller" . | indent 10 | trim }}
      {{- end }}
