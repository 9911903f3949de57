#!/usr/bin/env bash
# The newer build tools that the governor is tested under.
set -euo pipefail

prefix() {
    local folder=$1 program=$2 package=$3
    [ -x "$TOOLS/$folder/bin/$program" ] ||
        micromamba create --quiet --yes --prefix "$TOOLS/$folder" --channel conda-forge "$package"
}

prefix make44 make 'make=4.4'
prefix ninja113 ninja 'ninja=1.13'
prefix bazel bazel 'bazel=7'
[ -x "$TOOLS/uv/bin/uv" ] || "$PYTHON" -m pip install --quiet --target "$TOOLS/uv" uv
