# Copy to .github/workflows/schemas.yml, and set the repository variable OUTBOXD_REPOSITORY to outboxd's git URL.
name: Schemas
on: pull_request

permissions:
  contents: read

env:
  OUTBOXD_VERSION: v0.1.0

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      # The checkout is a merge of the pull request into its base, so its first parent is what is released.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/outboxd
          key: outboxd-${{ env.OUTBOXD_VERSION }}-${{ runner.arch }}
      - if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$OUTBOXD_REPOSITORY" --tag "$OUTBOXD_VERSION" outboxd
        env:
          OUTBOXD_REPOSITORY: ${{ vars.OUTBOXD_REPOSITORY }}
      - run: outboxd schema check --against HEAD^ --format github
