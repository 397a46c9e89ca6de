{{- $claim := include "vmdriver.journalClaim" . }}
{{- if and $claim (not .Values.journal.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ quote $claim }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vmdriver.labels" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.journal.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    # The smallest EBS volume. The journal has one small file for each recent launch.
    requests: {storage: 1Gi}
{{- end }}
