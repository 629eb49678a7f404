# A version tag makes a release. A run by hand builds and tries the same files, and publishes nothing.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUST: 1.95.0

jobs:
  guest:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: ${{ env.RUST }}
      - run: scripts/release guest guests
      - if: runner.arch == 'X64'
        run: scripts/notices >guests/LICENSE-NOTICES
      - uses: actions/upload-artifact@v6
        with:
          name: guest-${{ matrix.runner }}
          path: guests
          if-no-files-found: error

  build:
    needs: guest
    strategy:
      fail-fast: false
      matrix:
        include:
          # The containers' old glibc sets the oldest Linux that the program and the wheel run on.
          - runner: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
          - runner: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
          - runner: macos-15-intel
          - runner: macos-15
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    env:
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: ${{ env.RUST }}
      - if: runner.os == 'macOS'
        uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: echo /opt/python/cp311-cp311/bin >>"$GITHUB_PATH"
      - uses: actions/download-artifact@v7
        with:
          pattern: guest-*
          merge-multiple: true
          path: guests
      - name: Build the program and the wheel
        run: |
          export COFFERDAM_GUEST_DIR=$PWD/guests
          cp guests/LICENSE-NOTICES .
          cargo build --profile dist --locked
          scripts/release pack target/dist/cofferdam dist
          python3 -m pip install --constraint python/requirements-test.txt maturin
          python3 -m maturin build --profile dist --out dist
      - uses: actions/upload-artifact@v6
        with:
          name: dist-${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  # Outside the containers, where namespaces and an engine can be had. The macOS runners have no engine.
  smoke:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v7
        with:
          pattern: "{guest-*,dist-${{ matrix.runner }}}"
          merge-multiple: true
          path: dist
      - if: runner.os == 'Linux'
        run: |
          tar -xzf dist/cofferdam-*-linux.tar.gz
          sudo cofferdam-*-linux/cofferdam install-apparmor
          scripts/release smoke dist busybox
      - if: runner.os == 'macOS'
        run: scripts/release smoke dist

  publish:
    if: github.event_name == 'push'
    needs: smoke
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
          path: dist
      - run: scripts/release npm dist
      - name: Make the release
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum cofferdam* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes cofferdam* LICENSE-NOTICES SHA256SUMS
