name: binheft size gate
description: Build, check the budgets of binheft.toml against the base commit, and report the cause.

inputs:
  build:
    description: The shell commands that build the files that the budgets name.
    required: true
  config:
    description: The config file.
    default: binheft.toml
  base:
    description: The commit to compare with. For a pull request, the default is the target branch.
    default: HEAD^
  name:
    description: The name of the report artifact and the cache. Each job of a matrix needs its own.
    default: binheft

outputs:
  status:
    description: 0 within budget, 1 over budget, 2 could not be checked.
    value: ${{ steps.gate.outputs.status }}
  reports:
    description: The folder that holds report.md, report.html, report.json and junit.xml.
    value: ${{ steps.setup.outputs.folder }}/reports

runs:
  using: composite
  steps:
    - id: setup
      name: Install binheft
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        BUILD: ${{ inputs.build }}
        CONFIG: ${{ inputs.config }}
        NAME: ${{ inputs.name }}
      run: |
        pipx install "$GITHUB_ACTION_PATH"
        if ! base=$(git rev-parse --verify --quiet "$BASE^{commit}"); then
          echo "::error::binheft cannot find the base commit; check out with fetch-depth: 0"
          exit 2
        fi
        mkdir -p "$RUNNER_TEMP/$NAME/reports"
        # A cached baseline must have been built just as this change will be.
        recipe=$({
          binheft --version
          cat "$CONFIG"
          echo "$BUILD" "$PWD" "$RUNNER_OS" "$RUNNER_ARCH" "$ImageOS" "$ImageVersion"
          { compgen -e | grep -E '^(CC|CXX|AR|LD|SDKROOT|.*FLAGS|CMAKE_.*|CARGO_PROFILE_.*)$'
            grep -oE '[$][{]?[A-Za-z_][A-Za-z0-9_]*' <<< "$BUILD" | tr -d '{$'
          } | sort -u | while read -r name; do echo "$name=${!name}"; done || true
          compgen -c | grep -E '^(.*-)?(g?cc|clang|rustc|nvcc|emcc)(-[0-9]+)?(\.exe)?$' | sort -u |
            while read -r tool; do "$tool" --version 2>&1 < /dev/null || true; done || true
          git submodule status --recursive | cut -c1 | sort -u
        } | git hash-object --stdin)
        {
          echo "base=$base"
          echo "head=$(git rev-parse HEAD)"
          echo "folder=$RUNNER_TEMP/$NAME"
          echo "recipe=$recipe"
        } >> "$GITHUB_OUTPUT"

    - id: restore
      name: Restore the baseline
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.setup.outputs.folder }}/baseline.binheft
        key: ${{ inputs.name }}-${{ steps.setup.outputs.recipe }}-${{ steps.setup.outputs.base }}

    - name: Build the base commit
      if: steps.restore.outputs.cache-hit != 'true'
      shell: bash
      env:
        BASE: ${{ steps.setup.outputs.base }}
        BUILD: ${{ inputs.build }}
        CONFIG: ${{ inputs.config }}
        FOLDER: ${{ steps.setup.outputs.folder }}
      run: |
        # Both commits are built in this folder, since paths end up in a binary. Each starts with
        # its own submodules, and with nothing that the other left behind.
        init=--init
        if git submodule status --recursive | grep -c '^-' > /dev/null; then
          echo "::warning::A submodule is not checked out; give the checkout 'submodules: recursive'"
          init=
        fi
        switch_to() {
          git checkout --quiet "$@"
          git -c core.quotePath=false ls-files --others | { grep -vxFf "$FOLDER/kept" || true; } |
            tr '\n' '\0' | xargs -0 rm -rf --
          git submodule --quiet sync --recursive
          git submodule --quiet update --recursive $init
        }
        config="$(dirname "$CONFIG")/.binheft-head.toml"
        cp "$CONFIG" "$config"
        git -c core.quotePath=false ls-files --others > "$FOLDER/kept"
        switch_to --detach "$BASE"
        trap 'rm "$config"; switch_to -' EXIT
        bash -eo pipefail -c "$BUILD" ||
          echo "::warning::The base commit does not build, so what it lacks counts as growth"
        # Today's config may name a library that the base has under another name, or not at all.
        save() { binheft snapshot --output "$FOLDER/baseline.binheft" "$@"; }
        save --config "$config" 2> /dev/null || save --config "$CONFIG" 2> /dev/null ||
          save --config "$config" --allow-empty || true

    - name: Build
      shell: bash
      env:
        BUILD: ${{ inputs.build }}
      run: bash -eo pipefail -c "$BUILD"

    - id: gate
      name: Check the budgets
      shell: bash
      env:
        BASE: ${{ steps.setup.outputs.base }}
        CONFIG: ${{ inputs.config }}
        FOLDER: ${{ steps.setup.outputs.folder }}
      run: |
        status=0
        rm -f "$FOLDER"/reports/*
        binheft gate --config "$CONFIG" --baseline "$FOLDER/baseline.binheft" --since "$BASE" \
          --github --also "markdown=$FOLDER/reports/report.md" \
          --also "html=$FOLDER/reports/report.html" --also "json=$FOLDER/reports/report.json" \
          --also "junit=$FOLDER/reports/junit.xml" || status=$?
        if [ ! -s "$FOLDER/reports/report.md" ]; then
          echo "### The size gate could not measure this change; its log says why." |
            tee -a "$GITHUB_STEP_SUMMARY" > "$FOLDER/reports/report.md"
          status=2
        fi
        echo "status=$status" >> "$GITHUB_OUTPUT"

    - name: Upload the reports
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.name }}
        path: ${{ steps.setup.outputs.folder }}/reports

    - name: Make this commit's baseline
      if: github.event_name == 'push'
      shell: bash
      env:
        CONFIG: ${{ inputs.config }}
        FOLDER: ${{ steps.setup.outputs.folder }}
      run: binheft snapshot --config "$CONFIG" --output "$FOLDER/baseline.binheft"

    - name: Keep it for pull requests
      if: github.event_name == 'push'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.setup.outputs.folder }}/baseline.binheft
        key: ${{ inputs.name }}-${{ steps.setup.outputs.recipe }}-${{ steps.setup.outputs.head }}

    - name: Pass or fail
      shell: bash
      env:
        STATUS: ${{ steps.gate.outputs.status }}
      run: exit "$STATUS"
