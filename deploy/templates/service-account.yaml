{{- if not .Values.serviceAccount.existingName }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "vmdriver.metadata" . | nindent 2 }}
  {{- $annotations := deepCopy .Values.serviceAccount.annotations }}
  {{- with .Values.serviceAccount.roleArn }}
  {{- $_ := set $annotations "eks.amazonaws.com/role-arn" . }}
  {{- end }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- else if or .Values.serviceAccount.roleArn .Values.serviceAccount.annotations }}
{{- fail "The chart does not change the account in serviceAccount.existingName. Annotate it yourself, and leave out serviceAccount.roleArn and serviceAccount.annotations." }}
{{- end }}
