{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "outboxd.name" . }}
  labels:
    {{- include "outboxd.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "outboxd.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      # A pod whose setup refuses never runs, and should count as down.
      filterRunning: false
{{- end }}
