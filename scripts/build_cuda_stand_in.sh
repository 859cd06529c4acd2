#!/usr/bin/env bash
# build_cuda_stand_in.sh [FOLDER]: what tests/cuda needs in place of a GPU: libraries with CUDA's symbols whose
# kernels do nothing, and the real onnxruntime-gpu. Needs gcc, binutils and the environment of `make test`.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(realpath -m "${1:-.venv-tools/cuda}")
python=${PYTHON:-.venv/bin/python}

"$python" -m pip install --quiet --no-deps --upgrade --constraint constraints.txt --target "$folder/wheels" \
  onnxruntime-gpu nvidia-cuda-crt
# PyTorch's wheels lack the compiler's headers. They move out of `wheels`, which goes on the tests' path.
rm -rf "$folder/crt" && mv "$folder/wheels/nvidia" "$folder/crt"
CPATH=$folder/crt/cu13/include "$python" "${LATENTD_DATA:-../shared/data}/../tools/null-cuda/build" "$folder/lib"
