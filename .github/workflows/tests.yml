name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}, ${{ matrix.torch }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", torch: "torch==2.11.*" } # the oldest that pyproject.toml admits
          - { os: ubuntu-latest, python: "3.11", torch: "torch==2.13.*", lint: true }
          - { os: ubuntu-latest, python: "3.13", torch: torch }
          - { os: macos-latest, python: "3.12", torch: torch }
          - { os: windows-latest, python: "3.12", torch: torch }
    defaults:
      run:
        shell: bash
    steps:
      # Saved runs and their data are known by checksums, so their line ends must stay as they are.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --no-cache-dir "${{ matrix.torch }}" -e ".[test,lint,docs]"
      - run: mmstyle doctor --device cpu
      - run: python -m pytest -q -n 2 -m ""
      - if: matrix.lint
        run: |
          ruff check .
          ruff format --check .
          mypy
          lint-imports
          mkdocs build --strict --quiet
