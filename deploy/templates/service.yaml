{{- if eq .Values.mode "driver" }}
apiVersion: v1
kind: Service
metadata: {{- include "vmdriver.metadata" . | nindent 2 }}
spec:
  selector: {{- include "vmdriver.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
{{- else if include "vmdriver.servesAutoscaler" . }}
apiVersion: v1
kind: Service
metadata: {{- include "vmdriver.metadata" . | nindent 2 }}
spec:
  # Every pod answers the autoscaler, whether or not it leads.
  selector: {{- include "vmdriver.selector" . | nindent 4 }}
  ports:
    - {name: grpc-autoscaler, port: {{ .Values.autoscaler.port }}, targetPort: autoscaler}
{{- end }}
