image:
  # Required: where you pushed the image built from deploy/Dockerfile.
  repository: ""
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the text of outboxd.toml, without `schemas` and `[http]`, which the chart sets.
# It goes into a ConfigMap, so write secrets as ${NAME} or ${file:/run/secrets/outboxd/NAME}.
config: ""

# The files of schemas/, by their path within it. deploy/helm/contracts-values writes this.
contracts: {}

# An existing Secret. Each key becomes an environment variable and a file in /run/secrets/outboxd.
# The files follow the Secret when it changes, and outboxd reads them at each new connection.
secret: ""
env: []

# One leads and the others stand by.
replicas: 2

# Run `outboxd setup` before each pod starts. It changes nothing when everything is in place.
setup:
  enabled: true
  # Such as [--backfill], for a table that has rows. Take it out after the first install: were both the slot and the
  # checkpoint ever lost, it would apply again.
  args: []

logFormat: json

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}

# Needs the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}

# For cloud identities that password_command or token_command use.
serviceAccountName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
