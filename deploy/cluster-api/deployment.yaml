apiVersion: apps/v1
kind: Deployment
metadata:
  name: vmdriver-cluster-api
spec:
  # One leads and one stands by.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: vmdriver-cluster-api}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vmdriver-cluster-api}
    spec:
      serviceAccountName: vmdriver-cluster-api
      # A Service named vmdriver would otherwise set VMDRIVER_* variables.
      enableServiceLinks: false
      # The driver takes up to 25 seconds to see launches through.
      terminationGracePeriodSeconds: 40
      # It is what adds Nodes when the cluster is full, so it must not wait for room itself.
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: vmdriver-cluster-api}
      volumes:
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        # It need only outlast the driver's container: the controller tells a new pod of its creates.
        - name: journal
          emptyDir: {}
      initContainers:
        # A sidecar: it starts before the provider and stops after it.
        - name: driver
          restartPolicy: Always
          image: vmdriver
          command: [vmdriver, serve]
          args:
            - --listen=unix:///run/vmdriver/driver.sock
            - --metrics-listen=[::]:9090
            - --state-dir=/var/lib/vmdriver
          env:
            # Without an IAM role of its own, the driver would otherwise take the Node's.
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
          ports:
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          volumeMounts:
            - {name: socket, mountPath: /run/vmdriver}
            - {name: journal, mountPath: /var/lib/vmdriver}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        # clusterctl looks for this name.
        - name: manager
          image: vmdriver
          command: [vmdriver-cluster-api]
          args:
            - --driver=unix:///run/vmdriver/driver.sock
            - --metrics-listen=[::]:9091
            # With none, each machine brings its own credentials. If you name namespaces here, also give
            # the driver --allow-cluster, or they can use its role on any cluster's VMs.
            - --own-identity-namespaces=
          ports:
            - {name: ctrl-metrics, containerPort: 9091}
          livenessProbe:
            httpGet: {path: /healthz, port: ctrl-metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: ctrl-metrics}
            timeoutSeconds: 5
          env:
            - name: VMDRIVER_IDENTITY
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          volumeMounts:
            - {name: socket, mountPath: /run/vmdriver}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
