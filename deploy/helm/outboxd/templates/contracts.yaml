apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "outboxd.name" . }}-contracts
  labels: {{- include "outboxd.labels" . | nindent 4 }}
data:
  {{- range $path, $text := .Values.contracts }}
  {{ include "outboxd.contractKey" $path | quote }}: {{ toJson $text }}
  {{- else }} {}
  {{- end }}
