# Publishes the image, the charts and the plugin for a tag. CONTRIBUTING.md says what to set up.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}
  IMAGE: ${{ vars.REGISTRY }}/nebula-operator

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check the settings and the tag
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY, such as registry.example.com/graphs}"
          version=${GITHUB_REF_NAME#v}
          expect() { grep -qxF "$1" "$2" || { echo "::error::$2 lacks the line $1"; exit 1; }; }
          expect "version = \"$version\"" Cargo.toml
          expect "appVersion: $version" config/helm/nebula-operator/Chart.yaml

  build:
    needs: check
    strategy:
      matrix:
        # The oldest runners, so that the plugin needs no new glibc.
        include:
          - {arch: amd64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the plugin
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --release --locked --package nebula-operator --bin kubectl-nebula
          .ci/package-plugin target/release "$ARCH" "$RUNNER_TEMP/plugin"
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.arch }}
          path: ${{ runner.temp }}/plugin
      - name: Build the image
        run: |
          docker build --tag "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH" .
          docker run --rm "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH" --version
      - name: Push the image
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - uses: actions/download-artifact@v4
        with:
          pattern: plugin-*
          merge-multiple: true
          path: dist
      - name: Package the charts and manifests
        run: .ci/package-manifests "$IMAGE" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" dist
      - name: Push the image for both architectures, and the charts
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          image=$IMAGE:${GITHUB_REF_NAME#v}
          docker login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          helm registry login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          for chart in dist/*.tgz; do
            helm push "$chart" "oci://$REGISTRY/charts"
          done
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
