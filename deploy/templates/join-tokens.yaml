{{- /* The rights in kube-system, and the policy that limits them, for this release's service account. */}}
{{- if include "vmdriver.keepsJoinTokens" . }}
{{- $account := include "vmdriver.serviceAccount" . }}
{{- $name := "vmdriver-controller-join-tokens" }}
{{- $user := "system:serviceaccount:vmdriver-system:vmdriver-controller" }}
{{- $manifests := .Files.Get "examples/join-tokens.yaml" }}
{{- $manifests = replace $name (print $name (include "vmdriver.clusterWideSuffix" .)) $manifests }}
{{- $manifests = replace $user (printf "system:serviceaccount:%s:%s" .Release.Namespace $account) $manifests }}
{{- range include "vmdriver.objects" $manifests | fromJsonArray }}
  {{- $_ := merge .metadata (dict "labels" (include "vmdriver.labels" $ | fromYaml)) }}
  {{- range .subjects }}
    {{- $_ := set . "namespace" $.Release.Namespace }}
    {{- $_ := set . "name" $account }}
  {{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
