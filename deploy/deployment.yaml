apiVersion: apps/v1
kind: Deployment
metadata:
  name: vmdriver-controller
spec:
  # One leads and one stands by.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: vmdriver-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vmdriver-controller}
    spec:
      serviceAccountName: vmdriver-controller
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
            matchLabels: {app.kubernetes.io/name: vmdriver-controller}
      volumes:
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        # It need only outlast the driver's container: the controller tells a new pod of its creates.
        - name: journal
          emptyDir: {}
      initContainers:
        # A sidecar: it starts before the controller and stops after it.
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
            # The driver refuses calls about any other cluster's VMs.
            - name: VMDRIVER_ALLOW_CLUSTER
              valueFrom:
                configMapKeyRef: {name: vmdriver, key: cluster}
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
        - name: controller
          image: vmdriver
          command: [vmdriver-controller]
          args:
            - --driver=unix:///run/vmdriver/driver.sock
            - --metrics-listen=[::]:9091
          ports:
            - {name: ctrl-metrics, containerPort: 9091}
          livenessProbe:
            httpGet: {path: /healthz, port: ctrl-metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: ctrl-metrics}
            timeoutSeconds: 5
          env:
            # It has no default: two clusters with one name would each take the other's VMs for
            # orphans.
            - name: VMDRIVER_CLUSTER
              valueFrom:
                configMapKeyRef: {name: vmdriver, key: cluster}
            # See examples/machine-namespace.yaml. Without it, Machines live in this namespace.
            - name: VMDRIVER_MACHINE_NAMESPACE
              valueFrom:
                configMapKeyRef: {name: vmdriver, key: machineNamespace, optional: true}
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
