name: Portability

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        checks: [workflows audit wheel git, pythons, oldest, clang, scalar, checked, no-avx2, aarch64]
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.13
            3.12
            3.11
      - uses: mamba-org/setup-micromamba@v3
      - run: |
          sudo apt-get update
          sudo apt-get install --yes clang qemu-user gcc-aarch64-linux-gnu
      - run: tools/portability.sh ${{ matrix.checks }}
