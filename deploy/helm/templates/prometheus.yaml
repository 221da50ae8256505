{{- if .Values.prometheusOperator.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.prometheusOperator.labels }}
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: {{ .Release.Name | quote }} }
  podMetricsEndpoints:
    - port: metrics
      # A series' own `pod` is the traced one, and must not give way to the agent's.
      honorLabels: true
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.prometheusOperator.labels }}
spec:
  {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
