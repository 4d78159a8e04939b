apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "outboxd.name" . }}
  labels: {{- include "outboxd.labels" . | nindent 4 }}
data:
  outboxd.toml: |
    schemas = "../schemas"
    http.listen = "0.0.0.0:9464"
    {{- required "set config to the text of outboxd.toml" .Values.config | trimPrefix "\ufeff" | replace "\r\n" "\n" | nindent 4 }}
