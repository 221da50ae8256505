# deploy/daemonset.yml says why the agent needs what it is given here.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: {{ .Release.Name | quote }} }
  template:
    metadata:
      labels: { app.kubernetes.io/name: {{ .Release.Name | quote }} }
      annotations:
        checksum/config: {{ .Values.config | sha256sum | quote }}
        {{- if not .Values.prometheusOperator.enabled }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        {{- end }}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: agent
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args: [agent, --listen, "0.0.0.0:9464", --host-name, $(NODE_NAME)]
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          ports:
            - { name: metrics, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
          resources: {{ toJson .Values.resources }}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: config, mountPath: /etc/rocprof-bpf, readOnly: true }
            - { name: state, mountPath: /var/lib/rocprof-bpf }
            - { name: nri, mountPath: /var/run/nri, readOnly: true }
            {{- if .Values.secretName }}
            - { name: secrets, mountPath: /etc/rocprof-bpf-secrets, readOnly: true }
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ .Release.Name | quote }} }
        - name: state
          hostPath: { path: /var/lib/rocprof-bpf, type: DirectoryOrCreate }
        - name: nri
          hostPath: { path: /var/run/nri, type: DirectoryOrCreate }
        {{- with .Values.secretName }}
        - name: secrets
          secret: { secretName: {{ quote . }} }
        {{- end }}
