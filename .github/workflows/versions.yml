# The test suite on the newest releases, at the lower bounds, and with constraints.txt. See docs/versions.md.
name: versions

on:
  schedule:
    - cron: "17 4 * * 1" # Mondays, UTC.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: newest
            python: "3.13"
            install_options: --resolution highest
          - name: lowest
            python: "3.11"
            install_options: --resolution lowest-direct
          - name: constraints
            python: "3.12"
            install_options: --constraint constraints.txt
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      TUTLIB_PROFILE: sample
      TUTLIB_STRICT: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install uv
      - run: uv venv --seed --python python
      - run: uv pip install --python .venv ${{ matrix.install_options }} --editable ".[course,dev]"
      - name: Run the tests and the lessons
        run: |
          source .venv/bin/activate
          pytest --nbval-lax --nbval-current-env --numprocesses 2 --dist loadfile tests notebooks
        env:
          OMP_NUM_THREADS: "1"
