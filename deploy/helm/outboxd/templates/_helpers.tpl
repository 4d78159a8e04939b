{{/* The alert rules find a relay by the word outboxd in its name. */}}
{{- define "outboxd.name" -}}
{{- $name := .Release.Name -}}
{{- if not (contains "outboxd" $name) }}{{ $name = printf "outboxd-%s" $name }}{{ end -}}
{{- $name -}}
{{- end -}}

{{- define "outboxd.selector" -}}
app.kubernetes.io/name: outboxd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "outboxd.labels" -}}
{{ include "outboxd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* A ConfigMap's key cannot hold a slash, or much else that a path can. */}}
{{- define "outboxd.contractKey" -}}
{{ regexReplaceAll "[^-._a-zA-Z0-9]" . "_" | trunc 200 }}-{{ sha256sum . | trunc 8 }}
{{- end -}}

{{- define "outboxd.container" -}}
image: "{{ required "set image.repository" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - {name: OUTBOXD_CONFIG, value: /etc/outboxd/config/outboxd.toml}
  - {name: OUTBOXD_LOG_FORMAT, value: {{ .Values.logFormat | quote }}}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.secret }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
volumeMounts:
  - {name: config, mountPath: /etc/outboxd/config, readOnly: true}
  - {name: contracts, mountPath: /etc/outboxd/schemas, readOnly: true}
  - {name: scratch, mountPath: /tmp}
  {{- if .Values.secret }}
  - {name: secret, mountPath: /run/secrets/outboxd, readOnly: true}
  {{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
# So that `kubectl describe pod` shows a refusal.
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}
