# Paste into .gitlab-ci.yml, and set the CI/CD variable OUTBOXD_REPOSITORY to outboxd's git URL.
schemas:
  image: rust:1.95
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    OUTBOXD_VERSION: v0.1.0
  cache:
    key: outboxd-$OUTBOXD_VERSION
    paths: [.outboxd]
    when: always
  script:
    - export PATH="$PWD/.outboxd/bin:$PATH" BASE="$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    - test -x .outboxd/bin/outboxd || cargo install --locked --root .outboxd --git "$OUTBOXD_REPOSITORY" --tag "$OUTBOXD_VERSION" outboxd
    - git fetch --depth=1 origin "$BASE"
    - outboxd schema check --against "$BASE" --format gitlab >code-quality.json || true
    - outboxd schema check --against "$BASE"
  artifacts:
    when: always
    reports:
      codequality: code-quality.json
