apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  agent.toml: {{ .Values.config | quote }}
