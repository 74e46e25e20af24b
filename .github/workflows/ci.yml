name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: ci/lint
      - uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - run: PATH="$PATH:$RUNNER_TEMP/bin" ci/lint-ci

  wheel:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: x86_64, runner: ubuntu-24.04, arch: x86_64 }
          - { name: aarch64-qemu, runner: ubuntu-24.04, arch: aarch64 }
          - { name: aarch64-native, runner: ubuntu-24.04-arm, arch: aarch64 }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache/restore@v5
        id: cache
        with:
          path: ~/.cache/ortpatch
          key: ${{ matrix.name }}-cache-${{ hashFiles('patches/**', 'docker/**', 'scripts/ortpatch/build/**') }}
          restore-keys: ${{ matrix.name }}-cache-
      - run: ci/wheel --engine docker --arch ${{ matrix.arch }}
      # After the build, whose container has fetched the sources: on Ubuntu they would come from Debian's slow snapshot.
      - run: ci/series && ci/avx2 --engine docker && ci/prove && ci/missing && ci/faults && ci/targets && ci/cpp --engine docker
        if: matrix.name == 'x86_64'
      # Also after a failed test, so that its fix does not compile everything again.
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.cache.outputs.cache-hit != 'true' }}
        with:
          path: ~/.cache/ortpatch
          key: ${{ steps.cache.outputs.cache-primary-key }}
      # After the cache is saved: the peers are gigabytes, and quick to install.
      - run: ci/bench
        if: matrix.name == 'aarch64-native'
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.name }}
          path: dist/
          if-no-files-found: error
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: reports-${{ matrix.name }}
          path: reports/
