# What to run: "controller" for Machines and MachinePools, or "cluster-api" for the Cluster API
# provider, each with the driver as its sidecar; or "driver" alone, behind a Service with mutual TLS.
mode: controller

image:
  # Required. No image is published: build the Dockerfile and push it.
  repository: ""
  # The chart's appVersion unless set.
  tag: ""
  # A digest (sha256:...) takes the place of the tag.
  digest: ""
  # As in a container.
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The AWS region of machines and calls that name none.
region: ""

# Of a controller's pods, one leads and the others stand by. The mode "driver" runs at most one pod,
# unless journal.persistent is off.
replicas: 2

# Required in the mode "controller": the name in the VMs' tag kubernetes.io/cluster/<name>. It must be
# unique in the AWS account.
cluster: ""
# In the mode "controller": where Machines and their Secrets live, if not in the release's namespace.
# Create it first. The chart does not, since uninstalling would then delete the machines.
machineNamespace: ""

# In the mode "controller": lets pools have a joinToken. The controller may then create and delete
# bootstrap tokens in kube-system.
joinTokens: false

autoscaler:
  # In the mode "controller": serves cluster-autoscaler.
  enabled: false
  # Required then: a Secret with tls.crt and tls.key, the server's, and ca.crt, the authority whose
  # certificates admit an autoscaler. Any such caller can add and remove machines.
  tlsSecret: ""
  # The port that cluster-autoscaler calls.
  port: 8086

# In the mode "cluster-api".
clusterApi:
  # The one namespace to watch, in place of all.
  watchNamespace: ""
  # Only objects with this value in the label cluster.x-k8s.io/watch-filter.
  watchFilter: ""
  # Where an object that names no Secret may use the driver's own AWS identity. "*" is everywhere.
  ownIdentityNamespaces: []

# The container of the controller or of the Cluster API provider.
controller:
  # More flags, such as --log-format=json.
  args: []
  # More environment variables.
  env: []
  # As in a container.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  # Where to mount `volumes`.
  volumeMounts: []
  # For metrics and probes.
  metricsPort: 9091

# The driver's container.
driver:
  # More flags, such as --allow-region=eu-west-1.
  args: []
  # More environment variables.
  env: []
  # As in a container.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  # Where to mount `volumes`.
  volumeMounts: []
  # For metrics and probes.
  metricsPort: 9090
  # The clusters whose VMs the driver may act on, or ["*"] for any. In the mode "controller" the default
  # is `cluster`. Required in the mode "driver", and with clusterApi.ownIdentityNamespaces.
  allowClusters: []
  # Lets the driver read instance metadata, and so use the IAM role and the region of its Node.
  useNodeRole: false
  # Required in the mode "driver": a Secret with tls.crt and tls.key, the server's, and ca.crt, the
  # authority whose certificates admit a caller. Any such caller can use the AWS account.
  tlsSecret: ""

# In the mode "driver": where the driver records its launches, so that callers need store nothing.
journal:
  # On a volume that outlasts the pod. Turn this off only if every caller sends last_create_time.
  persistent: true
  # The cluster's default unless set.
  storageClass: ""
  # A PersistentVolumeClaim of your own, in place of the chart's.
  existingClaim: ""

serviceAccount:
  # The IAM role for IRSA. EKS Pod Identity needs nothing here.
  roleArn: ""
  # More annotations for the chart's account.
  annotations: {}
  # An account of your own in the release's namespace, in place of the chart's. The chart binds its roles.
  existingName: ""

demo:
  # Runs on the mock cloud, in a pod of its own. No VM is real, and AWS is never called.
  enabled: false
  # A Node with no EC2 provider id is matched to a VM by its address, and a mock VM may have a real
  # Node's. So the demo may only read Nodes, unless this is set.
  drainNodes: false

crds:
  # The CRDs are upgraded with the release, and stay when it is uninstalled.
  install: true

podDisruptionBudget:
  # At most one pod is evicted at a time.
  enabled: true

monitoring:
  # A PodMonitor, which needs the Prometheus Operator.
  podMonitor: false
  # A PrometheusRule, which needs it too. The rules expect one installation for each Prometheus.
  alerts: false
  # The address of the docs folder in your copy of the repository, such as
  # https://git.example.com/vmdriver/blob/main/docs. Each alert then links to its entry in the runbook.
  docsUrl: ""
  # The labels by which your Prometheus selects those two.
  labels: {}
  # A ConfigMap with the label grafana_dashboard, which Grafana's sidecar loads.
  dashboard: false

# As in a pod. Keep the pods off the Nodes that they manage.
nodeSelector: {}
# As in a pod.
affinity: {}
# As in a pod.
tolerations: []
# A constraint with no labelSelector gets one for this release's pods.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
# The pods add Nodes when the cluster is full, so they must not wait for room themselves.
# Set it to "" where a quota keeps this class for kube-system.
priorityClassName: system-cluster-critical
# Lets the pods run before the cluster has a pod network. Their ports are then the Node's.
hostNetwork: false
# With "Default" the pods do not depend on the cluster's DNS, which may be waiting for a Node.
dnsPolicy: ""
# For controller.volumeMounts and driver.volumeMounts. The names socket, journal and tls are taken.
volumes: []
# More labels for the pods.
podLabels: {}
# More annotations for the pods.
podAnnotations: {}
