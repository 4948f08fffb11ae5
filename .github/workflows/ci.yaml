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
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: newest, run: .ci/run}
          - {name: oldest, run: TAINTGATE_KUBERNETES=1.30.3 .ci/run --no-guest}
          - name: real
            run: apt-get update && apt-get install --yes --no-install-recommends qemu-system-x86 iproute2 python3-venv && cargo xtask real
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    # Guests are made of Debian's packages, and need a network namespace. This is the oldest supported Rust.
    container: {image: "rust:1.95-bookworm", options: --privileged --init}
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The upgrade starts from an earlier commit.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/taintgate
            /usr/local/cargo/registry
            target
          key: ${{ matrix.name }}-${{ hashFiles('Cargo.lock', 'Cargo.toml', 'tests/bed/src/tools/*', 'tests/bed/guest/*') }}
      - run: ${{ matrix.run }}

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check advisories
