# Add to .gitlab-ci.yml. It needs no token, so it runs the same for merge requests from forks.
size:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    # The default branch's figures are what a merge request's metrics are shown against.
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    GIT_DEPTH: "0"
    GIT_SUBMODULE_STRATEGY: recursive
    # Replace with where you get binheft from.
    BINHEFT: git+https://example.com/OWNER/binheft.git
    BUILD: >-
      cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS=-g -DCMAKE_CXX_FLAGS=-g
      && cmake --build build --parallel
  before_script:
    - pip install cmake "$BINHEFT"
  script:
    - base=$(git rev-parse "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-${CI_MERGE_REQUEST_DIFF_BASE_SHA:-HEAD^}}")
    - scratch=$(mktemp -d)
    # Both commits are built in this folder, since paths end up in a binary. Each starts with its
    # own submodules, and with nothing that the other left behind.
    - |
      cp binheft.toml .binheft-head.toml
      git -c core.quotePath=false ls-files --others > "$scratch/kept"
      switch_to() {
        git checkout --quiet --detach "$1"
        git -c core.quotePath=false ls-files --others | { grep -vxFf "$scratch/kept" || true; } |
          tr '\n' '\0' | xargs -0 rm -rf --
        git submodule --quiet sync --recursive
        git submodule --quiet update --init --recursive
      }
    - switch_to "$base"
    - sh -ec "$BUILD" || echo "The base commit does not build, so what it lacks counts as growth."
    # Today's config may name a library that the base has under another name, or not at all.
    - |
      save() { binheft snapshot --output "$scratch/base.binheft" "$@"; }
      save --config .binheft-head.toml 2> /dev/null || save --config binheft.toml 2> /dev/null ||
        save --config .binheft-head.toml --allow-empty || true
    - switch_to "$CI_COMMIT_SHA"
    - sh -ec "$BUILD"
    - >-
      binheft gate --baseline "$scratch/base.binheft" --since "$base"
      --also junit=size.xml --also gitlab=metrics.txt --also html=size.html
  artifacts:
    when: always
    expose_as: size report
    paths: [size.html]
    reports:
      junit: size.xml
      metrics: metrics.txt
