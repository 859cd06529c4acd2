"""The entry point, and the one place where errors become exit statuses."""

from __future__ import annotations

import logging
import os
import sys

from latentd import errors

_USERS_FAULT = (
    errors.InvalidInput,
    errors.Unsupported,
    errors.ModelNotFound,
    errors.ModelChanged,
    errors.Unauthenticated,
)
_TRAINING_COMMANDS = {"train", "demo", "report"}


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we report its errors ourselves, in one line
    log = logging.getLogger("latentd")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    log.propagate = False
    extra = "cpu,train" if _TRAINING_COMMANDS.intersection(sys.argv[1:2]) else "cpu"
    try:
        with errors.needs_extra(extra):
            from latentd_cli.app import app

            app(prog_name="latentd")
    except (errors.Error, OSError) as error:
        print(f"latentd: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, _USERS_FAULT) else 1)
