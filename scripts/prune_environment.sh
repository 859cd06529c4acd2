#!/bin/sh
# prune_environment.sh VENV: removes what a server never loads. Arrow's wheel carries Flight,
# headers and tests.
set -eu
cd "$1"/lib/python3*/site-packages
rm -r pyarrow/*flight* pyarrow/include pyarrow/tests
find numpy -depth -name tests -type d -exec rm -r {} +
