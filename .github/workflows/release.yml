# A tag such as v0.1.0 drafts a release with one self-contained binary per platform.
name: Release
on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # An old system, since a binary needs at least the glibc that it was built with.
    container: rust:1.95-bullseye
    steps:
      - uses: actions/checkout@v5
      - run: cargo build --release --locked --features vendored
      - name: Check the version, and that only the C runtime is linked
        run: |
          test "$(target/release/outboxd --version)" = "outboxd ${GITHUB_REF_NAME#v}"
          if ldd target/release/outboxd | grep -E 'libssl|libcrypto|libz|libcurl|libsasl'; then exit 1; fi
      - name: Pack
        run: |
          pack="outboxd-$GITHUB_REF_NAME-linux-$(uname -m)"
          mkdir -p "$pack/completions"
          cp target/release/outboxd LICENSE README.md "$pack"
          for shell in bash zsh fish; do "$pack/outboxd" completions "$shell" >"$pack/completions/outboxd.$shell"; done
          tar -czf "$pack.tar.gz" "$pack"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: outboxd-*.tar.gz

  release:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: |
          sha256sum outboxd-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes outboxd-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
