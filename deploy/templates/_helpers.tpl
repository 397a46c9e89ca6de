{{/*
The name of the Deployment and of what belongs to it. A controller's is fixed, as its Lease's is: there
can be only one in a namespace.
*/}}
{{- define "vmdriver.name" -}}
{{ get (dict "controller" "vmdriver-controller" "cluster-api" "vmdriver-cluster-api" "driver" .Release.Name) .Values.mode }}
{{- end }}

{{- define "vmdriver.serviceAccount" -}}
{{ .Values.serviceAccount.existingName | default (include "vmdriver.name" .) }}
{{- end }}

{{/* These two are empty if not. */}}
{{- define "vmdriver.servesAutoscaler" -}}
{{ if and (eq .Values.mode "controller") .Values.autoscaler.enabled }}yes{{ end }}
{{- end }}

{{- define "vmdriver.keepsJoinTokens" -}}
{{ if and (eq .Values.mode "controller") .Values.joinTokens }}yes{{ end }}
{{- end }}

{{/* Where the mode's plain manifests are, and the namespace that they use. */}}
{{- define "vmdriver.folder" -}}
{{ eq .Values.mode "cluster-api" | ternary "cluster-api/" "" }}
{{- end }}

{{- define "vmdriver.usualNamespace" -}}
{{ eq .Values.mode "cluster-api" | ternary "vmdriver-cluster-api-system" "vmdriver-system" }}
{{- end }}

{{/* Keeps apart the cluster-wide objects of releases in several namespaces. */}}
{{- define "vmdriver.clusterWideSuffix" -}}
{{ if ne .Release.Namespace (include "vmdriver.usualNamespace" .) }}-{{ .Release.Namespace }}{{ end }}
{{- end }}

{{- define "vmdriver.labels" -}}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
app.kubernetes.io/part-of: vmdriver
{{- end }}

{{- define "vmdriver.selector" -}}
app.kubernetes.io/name: {{ include "vmdriver.name" . | quote }}
{{- end }}

{{- define "vmdriver.metadata" -}}
name: {{ include "vmdriver.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "vmdriver.labels" . | nindent 2 }}
{{- end }}

{{/*
The PersistentVolumeClaim for the driver's journal, or nothing. A sidecar needs none, since its
controller stores the time of each create.
*/}}
{{- define "vmdriver.journalClaim" -}}
{{- if and (eq .Values.mode "driver") .Values.journal.persistent }}
{{- .Values.journal.existingClaim | default (print .Release.Name "-journal") }}
{{- end }}
{{- end }}

{{/* The objects in a plain manifest, given as text. Read the result with fromJsonArray. */}}
{{- define "vmdriver.objects" -}}
{{- $objects := list }}
{{- range regexSplit "(?m)^---\\s*$" . -1 }}
  {{- $object := fromYaml . }}
  {{- with $object.Error }}{{ fail . }}{{ end }}
  {{- if $object }}{{ $objects = append $objects $object }}{{ end }}
{{- end }}
{{- toJson $objects }}
{{- end }}

{{/* What the existing VMs depend on. templates/settings.yaml stores it, and guards it. */}}
{{- define "vmdriver.settings" -}}
mode: {{ .Values.mode }}
demo: {{ .Values.demo.enabled | quote }}
{{- with .Values.region }}
region: {{ . }}
{{- end }}
{{- if eq .Values.mode "controller" }}
{{- $cluster := .Values.cluster | default (.Values.demo.enabled | ternary "demo" "") }}
cluster: {{ required "Set cluster, the name that the VMs are tagged with. It must be unique in the AWS account." $cluster | quote }}
{{- with .Values.machineNamespace }}
machineNamespace: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
