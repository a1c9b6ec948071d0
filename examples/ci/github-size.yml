# Save as .github/workflows/size.yml. It needs no secret and no write access, so it runs the same
# for pull requests from forks.
name: Size

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      # Replace OWNER and COMMIT with where you get binheft from.
      - uses: OWNER/binheft@COMMIT
        with:
          build: |
            cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS=-g -DCMAKE_CXX_FLAGS=-g
            cmake --build build --config Release --parallel
