#!/usr/bin/env bash
# Generates the Python messages from proto/. The generator is old on purpose: its output refuses
# any protobuf runtime older than itself, and users' programs pin all sorts.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=.venv/wire-tools
if [ ! -x "$tools/bin/protoc-gen-mypy" ]; then
  python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet grpcio-tools==1.71.2 mypy-protobuf==3.6.0
fi
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
PATH="$PWD/$tools/bin:$PATH" "$tools/bin/python" -m grpc_tools.protoc -I proto \
  --python_out="$scratch" --mypy_out="quiet:$scratch" proto/latentd/v1/*.proto proto/latentd/inference/v1/*.proto
cp "$scratch"/latentd/v1/* "$scratch"/latentd/inference/v1/* core/latentd/wire/
