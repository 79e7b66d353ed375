# Builds and tries the packages on each system, and attaches them to a draft release.
# This workflow has been checked with actionlint, and has not been run.
name: Release

on:
  push:
    tags: ["v*"]
  # Run by hand, it builds the packages and makes no release.
  workflow_dispatch:

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  packages:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 180
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install Rust
        run: |
          rustup toolchain install stable --profile minimal --no-self-update
          rustup default stable
      - name: Check that the tag is the version
        if: github.event_name == 'push'
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid --package precast | sed 's/.*[@#]//')"
      - name: Build and try the packages
        run: cargo xtask --yes dist
      # Every system has tried the source distribution, and a release needs one.
      - name: Leave out the source distribution
        if: matrix.system != 'ubuntu-24.04'
        run: rm target/dist/precast-"$(cargo pkgid --package precast | sed 's/.*[@#]//')".tar.gz*
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.system }}
          path: target/dist
          if-no-files-found: error

  draft:
    if: github.event_name == 'push'
    needs: packages
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true
      - name: Check the checksums
        run: sha256sum --check --strict ./*.sha256
      - name: Make the draft
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" ./* --draft --verify-tag \
            --title "precast ${GITHUB_REF_NAME#v}" --notes "CHANGELOG.md lists the changes."
