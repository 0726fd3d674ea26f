name: CI

on:
  push:
    branches: [main]
  pull_request:
  # A new security advisory can affect a dependency while no code changes.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # Debian, since scripts/setup installs its packages. The Rust version is the one in Cargo.toml.
    container:
      image: rust:1.95-bookworm
      # The tests kill processes, and an init process reaps the children that those leave behind.
      options: --init
    env:
      PROCURA_ADVISORIES: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup component add clippy rustfmt
      - run: .ci/run
