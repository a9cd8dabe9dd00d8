name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # The `rust-version` of Cargo.toml. A newer Clippy would fail changes that did nothing wrong.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      CARGO_TARGET_DIR: ${{ github.workspace }}/target
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          cache: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update --component clippy,rustfmt
      - uses: Swatinem/rust-cache@v2
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/pvcheck
            ~/.cache/pvcheck-ci
          key: tools-${{ hashFiles('host/src/tools/**', 'fixtures/data/recipes.yaml', '.ci/*') }}
          restore-keys: tools-
      # Ubuntu 24.04 would refuse the user namespaces that tests make.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # The tests' own Docker engine needs cgroup v1. Here the `action` job and the nightly cover kind and k3d.
      - run: .ci/run -- --skip 'containers::'

  # Only the `local` provider needs Linux, and hosted macOS runners have no container engine.
  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - uses: Swatinem/rust-cache@v2
      - run: cargo run --locked -p pvcheck -- list
      - name: The default run holds nothing that needs a Linux build
        run: |
          cargo run --locked -p pvcheck -- plan >plan.txt
          grep local-path plan.txt
          if grep csi-reference plan.txt; then exit 1; fi

  release-targets:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/targets

  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - uses: ./.github/actions/pvcheck
        with:
          targets: local-path
