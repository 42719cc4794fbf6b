# Tests every change. A tag such as v0.1.0 also publishes the images, the chart and the command line.
name: CI
on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.95.0"
defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.33.4", "1.34.3"]
    env:
      PODNET_K8S_VERSION: ${{ matrix.kubernetes }}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # the upgrade test builds an earlier release
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
      - run: sudo modprobe --all br_netfilter vxlan
      - name: Lint and test, as root for the local cluster
        run: sudo --preserve-env env "PATH=$PATH" .ci/run
      - if: failure()
        run: sudo chmod -R a+rX target
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs-${{ matrix.kubernetes }}
          path: target/e2e-logs

  cli:
    strategy:
      matrix:
        include:
          - {name: linux-amd64, runner: ubuntu-22.04, binary: podnet}
          - {name: linux-arm64, runner: ubuntu-22.04-arm, binary: podnet}
          - {name: darwin-arm64, runner: macos-15, binary: podnet}
          - {name: windows-amd64, runner: windows-2025, binary: podnet.exe}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked --release -p podnet
      - run: target/release/${{ matrix.binary }} render -f examples/networkconfig.yaml
      - run: tar -czf podnet-${{ matrix.name }}.tar.gz LICENSE -C target/release ${{ matrix.binary }}
      - uses: actions/upload-artifact@v4
        with:
          name: cli-${{ matrix.name }}
          path: podnet-${{ matrix.name }}.tar.gz

  image:
    if: github.ref_type == 'tag'
    needs: [test, cli]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    permissions:
      contents: read
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Build and push
        run: |
          version=${GITHUB_REF_NAME#v}
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$version-${{ matrix.arch }}
          docker build --tag "$image" .
          test "$(docker run --rm "$image" --version)" = "podnet $version"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$image"

  release:
    needs: image
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with: {pattern: "cli-*", path: dist, merge-multiple: true}
      - name: Publish
        run: |
          version=${GITHUB_REF_NAME#v}
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          charts/package "$image" "$version" dist
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version-amd64" "$image:$version-arm64"
          helm push "dist/podnet-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
