apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "outboxd.name" . }}
  labels: {{- include "outboxd.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # A standby counts as ready, so a new pod is waiting for the slot before an old one lets go of it.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "outboxd.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "outboxd.labels" . | nindent 8 }}
      annotations:
        # outboxd reloads contracts by itself, but not its configuration.
        checksum/config: {{ sha256sum .Values.config | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "outboxd.selector" . | nindent 14 }}
      {{- if .Values.setup.enabled }}
      initContainers:
        - name: setup
          args: {{ prepend .Values.setup.args "setup" | toJson }}
          {{- include "outboxd.container" . | nindent 10 }}
      {{- end }}
      containers:
        - name: outboxd
          args: [run]
          {{- include "outboxd.container" . | nindent 10 }}
          ports:
            - {name: http, containerPort: 9464}
          # An outage of Postgres or Kafka fails only the readiness probe: a restart would not cure it.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
      volumes:
        # audit, recover and backfill sort on disk.
        - {name: scratch, emptyDir: {}}
        - name: config
          configMap: {name: {{ include "outboxd.name" . }}}
        - name: contracts
          configMap:
            name: {{ include "outboxd.name" . }}-contracts
            {{- with .Values.contracts }}
            items:
              {{- range $path, $_ := . }}
              - {key: {{ include "outboxd.contractKey" $path | quote }}, path: {{ toJson $path }}}
              {{- end }}
            {{- end }}
        {{- with .Values.secret }}
        - name: secret
          secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
        {{- end }}
