{{- $labels := merge (include "vmdriver.labels" . | fromYaml) .Values.monitoring.labels }}
{{- $metadata := dict "name" (include "vmdriver.name" .) "namespace" .Release.Namespace "labels" $labels }}
{{- $hasController := ne .Values.mode "driver" }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "vmdriver.selector" . | nindent 6 }}
  podMetricsEndpoints:
    # The alerts know the driver by this job.
    - port: metrics
      relabelings: [{action: replace, targetLabel: job, replacement: vmdriver}]
    {{- if $hasController }}
    - port: ctrl-metrics
      relabelings: [{action: replace, targetLabel: job, replacement: vmdriver-controller}]
    {{- end }}
{{- end }}

{{- if .Values.monitoring.alerts }}
{{- $groups := (.Files.Get "alerts.yaml" | fromYaml).groups }}
{{- if $hasController }}
  {{- $groups = concat $groups (.Files.Get "controller-alerts.yaml" | fromYaml).groups }}
{{- end }}
{{- /* The manual is not published, so an alert gets a link only if the user says where a copy is. */}}
{{- with $docs := trimSuffix "/" .Values.monitoring.docsUrl }}
  {{- range $group := $groups }}
    {{- range $group.rules }}
      {{- $_ := set .annotations "runbook_url" (print $docs (trimPrefix "docs" .annotations.runbook)) }}
    {{- end }}
  {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "vmdriver.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "vmdriver.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  vmdriver.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
