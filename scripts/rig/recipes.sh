#!/usr/bin/env bash
# The packages that recipes install for their miniature trees, so that those tests need no index.
set -euo pipefail

wheels=$TOOLS/recipe-wheels
cmp -s "$0" "$wheels/complete" && exit

download() {
    local version=$1
    shift
    "$PYTHON" -m pip download --quiet --quiet --dest "$wheels" --only-binary :all: \
        --python-version "$version" "$@"
}

# pip reads markers as its own Python does, so what only an older one needs is named here.
download 3.10 pip build tomli importlib-metadata exceptiongroup typing-extensions setuptools wheel \
    packaging cmake ninja patchelf protobuf psutil six scikit-build-core pyyaml jinja2
download 3.10 'cmake<4' 'patchelf<0.16'
download 3.6 pip setuptools wheel six numpy keras_preprocessing
cp "$0" "$wheels/complete"
