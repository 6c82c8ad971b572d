name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is python3.
          python-version: |
            3.13
            3.11
      - name: Make room for torch and the real plugins
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - name: Run the checks, as root for apt and network namespaces
        run: |
          sudo git config --system --add safe.directory '*'
          sudo env "PATH=$PATH" .ci/run
