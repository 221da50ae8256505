# Push the image from deploy/Containerfile to a registry of yours.
image:
  repository: rocprof-bpf
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

# The text of agent.toml. deploy/agent.toml has every key.
config: |
  [pods]
  give_shim = true

# A Secret whose keys appear in /etc/rocprof-bpf-secrets, for credentials_file and ca_file.
secretName: ""

resources:
  requests: { cpu: 100m, memory: 128Mi }
  limits: { memory: 1Gi }
tolerations:
  - { key: amd.com/gpu, operator: Exists }
nodeSelector: {}
priorityClassName: ""

# A PodMonitor and the alert rules, for the Prometheus Operator.
prometheusOperator:
  enabled: false
  # Those by which your Prometheus selects them.
  labels: {}
