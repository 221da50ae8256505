# Push the image from Containerfile to a registry of yours, and name it below.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rocprof-bpf
data:
  agent.toml: |
    # deploy/agent.toml has every key.
    [recorder]
    max_size = "1GiB"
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
          image: rocprof-bpf:0.1.0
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
            readOnlyRootFilesystem: true
            # The usual profiles forbid reading the /proc entries of other containers' processes.
            appArmorProfile: { type: Unconfined }
            seLinuxOptions: { type: spc_t }
            capabilities:
              drop: [ALL]
              # SYS_ADMIN is for entering the host's cgroup namespace at the start.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYS_ADMIN]
          volumeMounts:
            - { name: config, mountPath: /etc/rocprof-bpf, readOnly: true }
            - { name: state, mountPath: /var/lib/rocprof-bpf }
      volumes:
        - name: config
          configMap: { name: rocprof-bpf }
        - name: state
          hostPath: { path: /var/lib/rocprof-bpf, type: DirectoryOrCreate }
