name: Regressions

on:
  pull_request:
    paths: ["src/**", "benchmarks/**", setup.py, pyproject.toml, asv.conf.json]

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Compare the merge with the branch that it goes into
        run: |
          git branch main origin/main
          make regressions BASE=HEAD^1
