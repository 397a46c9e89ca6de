# Each of the chart's values but the mode, set to something other than its default.
image:
  repository: registry.example.com:5000/team/vmdriver
  tag: "1.10"
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  pullPolicy: Always
  pullSecrets: [registry]
region: us-gov-west-1
replicas: 3
cluster: "2024"
machineNamespace: machines
joinTokens: true
autoscaler: {enabled: true, tlsSecret: autoscaler-tls, port: 18086}
clusterApi: {watchNamespace: clusters, watchFilter: ours, ownIdentityNamespaces: ["*"]}
controller:
  args: [--log-format=json]
  env: [{name: RUST_LOG, value: debug}]
  resources: {limits: {memory: 256Mi}}
  volumeMounts: [{name: authorities, mountPath: /etc/ssl/extra}]
  metricsPort: 19091
driver:
  args: ["--allow-region=us-gov-west-1,us-gov-east-1"]
  env: [{name: HTTPS_PROXY, value: "http://proxy.example.com:3128"}]
  resources: {limits: {memory: 600Mi}}
  volumeMounts: [{name: authorities, mountPath: /etc/ssl/extra}]
  metricsPort: 19090
  allowClusters: [prod, staging]
  useNodeRole: true
  tlsSecret: tls
journal: {persistent: false, storageClass: gp3, existingClaim: ours}
serviceAccount:
  roleArn: arn:aws-us-gov:iam::123456789012:role/path/vmdriver
  annotations: {eks.amazonaws.com/sts-regional-endpoints: "true"}
  # The chart refuses this together with the other two, so a test takes either it or those.
  existingName: ours
demo: {enabled: true, drainNodes: true}
crds: {install: false}
podDisruptionBudget: {enabled: false}
monitoring:
  podMonitor: true
  alerts: true
  docsUrl: https://git.example.com/vmdriver/docs
  labels: {release: prometheus}
  dashboard: true
nodeSelector: {role: system}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: pool, operator: DoesNotExist}]
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}
priorityClassName: platform
hostNetwork: true
dnsPolicy: Default
volumes: [{name: authorities, configMap: {name: authorities}}]
podLabels: {team: platform}
podAnnotations: {example.com/owner: platform}
