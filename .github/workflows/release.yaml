# A tag such as v0.2.0 pushes the image and the chart to the registry of the repository that runs this, and uploads the
# other files to a release.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  # Apple's SDK may be used only on a Mac. `dist` builds for the other platforms itself.
  macos:
    strategy:
      matrix:
        include:
          - {platform: darwin-amd64, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, target: aarch64-apple-darwin}
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup default 1.95 && rustup target add ${{ matrix.target }}
      - run: cargo build --release --locked --package kubectl-ntp --target ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: target/${{ matrix.target }}/release/kubectl-ntp
          if-no-files-found: error

  publish:
    needs: [test, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
      packages: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the version of Cargo.toml
        run: grep -xF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: actions/download-artifact@v4
        with:
          path: prebuilt
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95 && rustup target add aarch64-unknown-linux-gnu x86_64-pc-windows-gnu
      - name: Make the release
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          cargo xtask dist --keyless --prebuilt prebuilt --registry "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" \
            --homepage "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Upload it
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--verify-tag --generate-notes)
          if [[ $GITHUB_REF_NAME == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" target/dist/*
