{{- /* The roles and bindings of the plain manifests, moved to this release's namespaces. */}}
{{- if ne .Values.mode "driver" }}
{{- $suffix := include "vmdriver.clusterWideSuffix" . }}
{{- $manifests := print (include "vmdriver.folder" .) "rbac.yaml" | .Files.Get }}
{{- if and (eq .Values.mode "controller") .Values.machineNamespace }}
  {{- $manifests = print $manifests "\n---\n" (.Files.Get "examples/machine-namespace.yaml") }}
{{- end }}

{{- range include "vmdriver.objects" $manifests | fromJsonArray }}
{{- if hasPrefix "rbac." .apiVersion }}
  {{- $_ := merge .metadata (dict "labels" (include "vmdriver.labels" $ | fromYaml)) }}
  {{- if hasPrefix "Cluster" .kind }}
    {{- $_ := set .metadata "name" (print .metadata.name $suffix) }}
  {{- else if eq .metadata.name "vmdriver-controller-machines" }}
    {{- $_ := set .metadata "namespace" $.Values.machineNamespace }}
  {{- else }}
    {{- $_ := set .metadata "namespace" $.Release.Namespace }}
  {{- end }}
  {{- if eq (dig "roleRef" "kind" "" .) "ClusterRole" }}
    {{- $_ := set .roleRef "name" (print .roleRef.name $suffix) }}
  {{- end }}
  {{- range .subjects }}
    {{- $_ := set . "namespace" $.Release.Namespace }}
    {{- $_ := set . "name" (include "vmdriver.serviceAccount" $) }}
  {{- end }}

  {{- /* See demo.drainNodes in values.yaml. */}}
  {{- if and .rules $.Values.demo.enabled (not $.Values.demo.drainNodes) }}
    {{- $rules := list }}
    {{- range .rules }}
      {{- if has "nodes" .resources }}{{ $_ := set . "verbs" (list "list" "watch") }}{{ end }}
      {{- if not (has "pods/eviction" .resources) }}{{ $rules = append $rules . }}{{ end }}
    {{- end }}
    {{- $_ := set . "rules" $rules }}
  {{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
