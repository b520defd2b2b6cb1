name: Checks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The checks install Debian's packages, and make namespaces and cgroups.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory "$PWD"
      # This lifts Ubuntu's limit on an ordinary user's namespaces. The stage `weak` tests without them.
      - run: echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      # The stage `engines` is left out, since it needs cgroup v1.
      - run: .ci/run build lint api packages python test user weak mcp agents console stress
