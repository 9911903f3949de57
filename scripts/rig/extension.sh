#!/usr/bin/env bash
# PyTorch's CUDA build, and the source archive of a small real extension to build against it.
set -euo pipefail

folder=$TOOLS/extension
cmp -s "$0" "$folder/complete" && exit

"$PYTHON" -m venv "$folder/venv"
"$folder/venv/bin/python" -m pip install --quiet --prefer-binary torch==2.14.1 numpy wheel
"$folder/venv/bin/python" -m pip download --quiet --dest "$folder/index" \
    build ninja packaging psutil setuptools wheel
# pip runs setup.py to read an archive's metadata, and this keeps that from looking for nvcc.
CAUSAL_CONV1D_SKIP_CUDA_BUILD=TRUE "$folder/venv/bin/python" -m pip download --quiet --no-deps \
    --no-binary :all: --no-build-isolation --dest "$folder/index" causal-conv1d==1.7.0
cp "$0" "$folder/complete"
