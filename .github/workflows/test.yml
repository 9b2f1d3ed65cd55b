name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: "Linux, epoll", os: ubuntu-latest, tags: "" }
          - { name: "Linux, kqueue model", os: ubuntu-latest, tags: kqueuemodel }
          - { name: "Linux, portable", os: ubuntu-latest, tags: portable }
          - { name: "macOS, kqueue", os: macos-latest, tags: "" }
          - { name: "Windows, portable", os: windows-latest, tags: "" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    env:
      GOFLAGS: -tags=${{ matrix.tags }}
    steps:
      - run: git config --global core.autocrlf false # tests compare files byte for byte
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: go vet ./...
      - run: go test ./...
      - run: go test -race ./...
      - run: go test ./internal/doctest -slow
        if: runner.os != 'Windows' && matrix.tags != 'portable'
