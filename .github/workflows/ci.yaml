name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The checks take some tools from Debian's packages. A kubelet needs root and its own namespaces.
    container:
      image: golang:1.26-bookworm
      options: --privileged --init
    env:
      VMDRIVER_CACHE: /cache
    steps:
      - name: Install what .ci/run expects of a machine
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends bzip2 iproute2 jq python3-venv zstd
          curl --fail --silent --show-error --location https://micro.mamba.pm/api/micromamba/linux-64/2.3.2 |
            tar --extract --bzip2 --directory /usr/local bin/micromamba
          git config --global --add safe.directory "$GITHUB_WORKSPACE"

      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Keep the tools and the compiled dependencies
        uses: actions/cache@v4
        with:
          path: |
            /cache
            ~/.cache/go-build
            ~/.cargo/registry
          key: ci-${{ hashFiles('Cargo.lock', '**/go.sum', 'scripts/tools.sh') }}
          restore-keys: ci-

      - run: .ci/run
