#!/bin/sh
# prune_environment.sh VENV: removes what a server never loads. Arrow's wheel carries Flight, two other clouds'
# clients, headers and tests, which together are a fifth of the image's packages.
set -eu
cd "$1"/lib/python3*/site-packages
rm -r pyarrow/*flight* pyarrow/*azure* pyarrow/*gcs* pyarrow/include pyarrow/tests
find numpy -depth -name tests -type d -exec rm -r {} +
