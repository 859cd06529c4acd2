"""The entry point, and the one place where errors become exit statuses."""

from __future__ import annotations

import atexit
import gc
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


class _WithoutPandas:
    """Where pandas is installed, Arrow imports it only to look for frames. That takes longer than all else."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we report its errors ourselves, in one line
    log = logging.getLogger("latentd")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    log.propagate = False
    # Scanning the libraries' objects, as they load and again at exit, is a fifth of a short command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    trains = bool(_TRAINING_COMMANDS.intersection(sys.argv[1:2]))
    if not trains:
        sys.meta_path.insert(0, _WithoutPandas())
    try:
        with errors.needs_extra("cpu,train" if trains else "cpu"):
            from latentd_cli.app import app

            app(prog_name="latentd")
    except (errors.Error, OSError) as error:
        print(f"latentd: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, _USERS_FAULT) else 1)
