name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Allow the user namespaces that the sandbox uses
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      # The sandbox's tests need namespaces, and volumes: an overlay cannot write to the container's own overlay.
      - name: Run everything as root on Debian
        run: >-
          docker run --rm --init --privileged --env CI=true
          --volume "$RUNNER_TEMP/bin/micromamba:/usr/local/bin/micromamba:ro"
          --volume "$PWD:/checkout:ro" --volume /tmp --volume /ropewalk --workdir /ropewalk rust:1.95-trixie
          sh -ec 'cp -R /checkout/. . && rustup component add clippy rustfmt && .ci/run'

  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: taiki-e/install-action@v2
        with:
          tool: cargo-deny,cargo-machete
      - run: cargo deny --workspace check bans licenses sources
      - run: cargo machete
