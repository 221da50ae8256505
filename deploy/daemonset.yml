# Push the image from Containerfile to a registry of yours, and name it below.
# The chart in helm/ makes the same objects.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rocprof-bpf
data:
  # deploy/agent.toml has every key.
  agent.toml: |
    [pods]
    give_shim = true
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rocprof-bpf
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: rocprof-bpf }
  template:
    metadata:
      labels: { app.kubernetes.io/name: rocprof-bpf }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      hostPID: true
      automountServiceAccountToken: false
      tolerations:
        - { key: amd.com/gpu, operator: Exists }
      containers:
        - name: agent
          image: rocprof-bpf:0.3.0
          args: [agent, --listen, "0.0.0.0:9464", --host-name, $(NODE_NAME)]
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          ports:
            - { name: metrics, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            # The driver hides a GPU's topology from a container that may not open it, and nothing
            # else grants that without taking the GPU from the jobs. The agent gives up the
            # capabilities that it does not need.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: config, mountPath: /etc/rocprof-bpf, readOnly: true }
            # Pods get the shim from this folder, so it must have the same path on the host.
            - { name: state, mountPath: /var/lib/rocprof-bpf }
            - { name: nri, mountPath: /var/run/nri, readOnly: true }
      volumes:
        - name: config
          configMap: { name: rocprof-bpf }
        - name: state
          hostPath: { path: /var/lib/rocprof-bpf, type: DirectoryOrCreate }
        - name: nri
          hostPath: { path: /var/run/nri, type: DirectoryOrCreate }
