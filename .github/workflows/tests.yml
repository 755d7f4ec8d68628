name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test installs the first release from its commit.
          fetch-depth: 0
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
      - run: uv run ruff check && uv run ruff format --check && uv run lint-imports
      - run: uv run mypy
      - run: uv run pytest

  windows:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
    runs-on: windows-latest
    timeout-minutes: 15
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
      - run: uv sync && uv run mcptop --version
      - run: bash .ci/mypy-windows
      - run: uv run pytest -n0 --confcutdir tests/windows/native tests/windows/native
        env:
          # The tests run `reap --yes` on the whole machine.
          DISPOSABLE_MACHINE: "1"
