# The behaviour suite on a hosted runner: Ubuntu, with AppArmor's rule, cgroup v2 and its own Docker.
name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  behaviour:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: 1.95.0
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - name: Build
        run: |
          cargo test --locked --workspace --no-run
          target/debug/cofferdam doctor
      - name: Follow the README as an ordinary user
        run: |
          sudo target/debug/cofferdam install-apparmor
          [[ $(target/debug/cofferdam run -- echo hi) == hi ]]
      # Docker 26 and the cluster's containerd come from Debian's mirror, so their tests are skipped here.
      - name: Run the suite
        run: sudo env -u CI "PATH=$PATH" "HOME=$HOME" scripts/test "::"
