- id: outboxd-schema-check
  name: outboxd schema check
  description: Fails a commit that breaks an Avro schema. Needs outboxd on the PATH.
  entry: outboxd schema check --against HEAD
  language: system
  files: (\.avsc|event\.toml|v[0-9]+\..*json)$
  pass_filenames: false
