#!/usr/bin/env bash
# NVIDIA's cuobjdump, which tests/cuda compares `stoker inspect` with.
set -euo pipefail

[ -x "$TOOLS/cuobjdump/nvidia/cu13/bin/cuobjdump" ] ||
    "$PYTHON" -m pip install --quiet --upgrade --no-deps --target "$TOOLS/cuobjdump" \
        nvidia-cuda-cuobjdump==13.5.76
