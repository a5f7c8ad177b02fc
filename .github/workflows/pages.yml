name: Record and publish

on:
  push:
    branches: [main]

concurrency: pages # one writer of the results at a time

permissions:
  contents: read

jobs:
  record:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    permissions:
      contents: write # the branch asv-results
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Fetch the earlier results
        run: |
          if git show-ref --quiet origin/asv-results; then
            git worktree add .asv/results asv-results
          else
            git worktree add --orphan -b asv-results .asv/results
          fi
      - name: Measure this commit
        run: |
          # Runners come with several CPUs, so each model gets its own curve.
          cpu=$(sed -n 's/^model name\s*: //p' /proc/cpuinfo | head -1 | tr -cs '[:alnum:]' -)
          make record MACHINE="${cpu%-}"
      - name: Keep the results
        working-directory: .asv/results
        run: |
          git add --all
          git -c user.name=asv -c user.email=asv@users.noreply.github.com \
            commit --message "Record $GITHUB_SHA"
          git push origin asv-results
      - run: make docs && cp -r .asv/html site/asv
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site

  publish:
    needs: record
    runs-on: ubuntu-latest
    environment: github-pages
    permissions:
      pages: write
      id-token: write
    steps:
      - uses: actions/deploy-pages@v5
