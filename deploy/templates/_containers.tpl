{{/* What all containers have in common. */}}
{{- define "vmdriver.container" -}}
{{- with .Values.image -}}
{{- $repository := required "Set image.repository. No image is published: build the Dockerfile and push it." .repository -}}
{{- $tag := .tag | default $.Chart.AppVersion -}}
image: {{ empty .digest | ternary (print $repository ":" $tag) (print $repository "@" .digest) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What all pods have in common. */}}
{{- define "vmdriver.pod" -}}
# A Service named vmdriver would otherwise set VMDRIVER_* variables.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- if include "vmdriver.journalClaim" . }}
  # The image's group, so that the driver can write a new volume.
  fsGroup: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "affinity" "tolerations" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* What the pods that do real work have, and the mock cloud's does not. */}}
{{- define "vmdriver.criticalPod" -}}
{{ include "vmdriver.pod" . }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- if .Values.hostNetwork }}
hostNetwork: true
{{- end }}
{{- /* On the Node's network a pod gets the Node's resolver, which does not know the mock's Service. */}}
{{- with .Values.dnsPolicy | default (and .Values.hostNetwork .Values.demo.enabled | ternary "ClusterFirstWithHostNet" "") }}
dnsPolicy: {{ . }}
{{- end }}
{{- end }}

{{/*
Where metrics are served. They need no credentials, so on the Node's network they stay on loopback,
unless Prometheus is to scrape them.
*/}}
{{- define "vmdriver.metricsHost" -}}
{{ and .Values.hostNetwork (not .Values.monitoring.podMonitor) | ternary "127.0.0.1" "[::]" }}
{{- end }}

{{/* The end of a probe's httpGet. */}}
{{- define "vmdriver.probeHost" -}}
{{ if eq (include "vmdriver.metricsHost" .) "127.0.0.1" }}, host: 127.0.0.1{{ end }}
{{- end }}

{{- define "vmdriver.driver" -}}
{{- $alone := eq .Values.mode "driver" -}}
name: driver
{{ include "vmdriver.container" . }}
command: [vmdriver, serve]
args:
  {{- if $alone }}
  - --listen=[::]:50051
  - --tls-cert=/etc/vmdriver/tls/tls.crt
  - --tls-key=/etc/vmdriver/tls/tls.key
  - --tls-client-ca=/etc/vmdriver/tls/ca.crt
  {{- else }}
  - --listen=unix:///run/vmdriver/driver.sock
  {{- end }}
  - --metrics-listen={{ include "vmdriver.metricsHost" . }}:{{ .Values.driver.metricsPort }}
  - --state-dir=/var/lib/vmdriver
  {{- range .Values.driver.args }}
  - {{ quote . }}
  {{- end }}
{{- /* A variable in driver.env replaces the chart's of the same name. */}}
{{- $env := list }}
{{- $given := dict }}
{{- range .Values.driver.env }}{{ $_ := set $given .name true }}{{ end }}
{{- range include "vmdriver.driverVariables" . | fromYamlArray }}
  {{- if not (hasKey $given .name) }}{{ $env = append $env . }}{{ end }}
{{- end }}
{{- with concat $env .Values.driver.env }}
env: {{- toYaml . | nindent 2 }}
{{- end }}
ports:
  - {name: metrics, containerPort: {{ .Values.driver.metricsPort }}}
  {{- if $alone }}
  - {name: grpc, containerPort: 50051}
  {{- end }}
startupProbe:
  httpGet: {path: /healthz, port: metrics{{ include "vmdriver.probeHost" . }}}
  periodSeconds: 1
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: metrics{{ include "vmdriver.probeHost" . }}}
  timeoutSeconds: 5
resources: {{- toYaml .Values.driver.resources | nindent 2 }}
{{- if $alone }}
readinessProbe:
  httpGet: {path: /healthz, port: metrics{{ include "vmdriver.probeHost" . }}}
  timeoutSeconds: 5
volumeMounts:
  - {name: tls, mountPath: /etc/vmdriver/tls, readOnly: true}
{{- else }}
# A sidecar: it starts before the controller and stops after it.
restartPolicy: Always
volumeMounts:
  - {name: socket, mountPath: /run/vmdriver}
{{- end }}
  - {name: journal, mountPath: /var/lib/vmdriver}
  {{- with .Values.driver.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "vmdriver.driverVariables" -}}
{{- with .Values.region | default (.Values.demo.enabled | ternary "us-east-1" "") }}
- {name: AWS_REGION, value: {{ . }}}
{{- end }}
{{- if .Values.demo.enabled }}
- {name: AWS_ENDPOINT_URL, value: "http://{{ include "vmdriver.name" . }}-mock.{{ .Release.Namespace }}.svc:4566"}
- {name: AWS_ACCESS_KEY_ID, value: AKIAMOCKCLOUDEXAMPLE}
- {name: AWS_SECRET_ACCESS_KEY, value: mock-cloud-secret-key}
{{- end }}
{{- if or .Values.demo.enabled (not .Values.driver.useNodeRole) }}
- {name: AWS_EC2_METADATA_DISABLED, value: "true"}
{{- end }}
{{- $clusters := .Values.driver.allowClusters }}
{{- $lendsOwnIdentity := or (eq .Values.mode "driver") .Values.clusterApi.ownIdentityNamespaces }}
{{- $hasFlag := regexMatch "--allow-cluster|VMDRIVER_ALLOW_CLUSTER" (toJson .Values.driver) }}
{{- if has "*" $clusters }}
{{- else if $clusters }}
- {name: VMDRIVER_ALLOW_CLUSTER, value: {{ join "," $clusters | quote }}}
{{- else if eq .Values.mode "controller" }}
- name: VMDRIVER_ALLOW_CLUSTER
  valueFrom:
    configMapKeyRef: {name: vmdriver, key: cluster}
{{- else if and $lendsOwnIdentity (not $hasFlag) (not .Values.demo.enabled) }}
{{- fail "Set driver.allowClusters to the clusters whose VMs the driver's own AWS identity may be used on, or to [\"*\"] for any." }}
{{- end }}
{{- end }}

{{- define "vmdriver.controller" -}}
name: {{ eq .Values.mode "controller" | ternary "controller" "manager" }}
{{ include "vmdriver.container" . }}
command: [{{ include "vmdriver.name" . }}]
args:
  - --driver=unix:///run/vmdriver/driver.sock
  - --metrics-listen={{ include "vmdriver.metricsHost" . }}:{{ .Values.controller.metricsPort }}
  {{- if include "vmdriver.servesAutoscaler" . }}
  - --autoscaler-listen=[::]:{{ .Values.autoscaler.port }}
  - --autoscaler-tls-cert=/etc/vmdriver/tls/tls.crt
  - --autoscaler-tls-key=/etc/vmdriver/tls/tls.key
  - --autoscaler-tls-client-ca=/etc/vmdriver/tls/ca.crt
  {{- end }}
  {{- if include "vmdriver.keepsJoinTokens" . }}
  - --join-tokens
  {{- end }}
  {{- include "vmdriver.controllerSettings" . }}
ports:
  - {name: ctrl-metrics, containerPort: {{ .Values.controller.metricsPort }}}
  {{- if include "vmdriver.servesAutoscaler" . }}
  - {name: autoscaler, containerPort: {{ .Values.autoscaler.port }}}
  {{- end }}
livenessProbe:
  httpGet: {path: /healthz, port: ctrl-metrics{{ include "vmdriver.probeHost" . }}}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: ctrl-metrics{{ include "vmdriver.probeHost" . }}}
  timeoutSeconds: 5
resources: {{- toYaml .Values.controller.resources | nindent 2 }}
volumeMounts:
  - {name: socket, mountPath: /run/vmdriver}
  {{- if include "vmdriver.servesAutoscaler" . }}
  - {name: tls, mountPath: /etc/vmdriver/tls, readOnly: true}
  {{- end }}
  {{- with .Values.controller.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* The rest of a controller's args, and its env. They decide which objects it looks after. */}}
{{- define "vmdriver.controllerSettings" }}
  {{- if eq .Values.mode "cluster-api" }}
  {{- with .Values.clusterApi.watchNamespace }}
  - --namespace={{ . }}
  {{- end }}
  {{- with .Values.clusterApi.watchFilter }}
  - --watch-filter={{ . }}
  {{- end }}
  - --own-identity-namespaces={{ join "," .Values.clusterApi.ownIdentityNamespaces }}
  {{- end }}
  {{- range .Values.controller.args }}
  - {{ quote . }}
  {{- end }}
env:
  {{- if eq .Values.mode "controller" }}
  - name: VMDRIVER_CLUSTER
    valueFrom:
      configMapKeyRef: {name: vmdriver, key: cluster}
  - name: VMDRIVER_MACHINE_NAMESPACE
    valueFrom:
      configMapKeyRef: {name: vmdriver, key: machineNamespace, optional: true}
  {{- end }}
  - name: VMDRIVER_IDENTITY
    valueFrom:
      fieldRef: {fieldPath: metadata.name}
  {{- with .Values.controller.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* The volume for mutual TLS, given the name of its Secret. */}}
{{- define "vmdriver.tlsVolume" -}}
name: tls
secret:
  secretName: {{ quote . }}
  # So that a missing key stops the mount, with an event that names it.
  items:
    - {key: tls.crt, path: tls.crt}
    - {key: tls.key, path: tls.key}
    - {key: ca.crt, path: ca.crt}
{{- end }}
