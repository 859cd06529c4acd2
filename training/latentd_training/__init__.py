"""Training: `train(rows_or_path, out=...)` takes the options of `latentd train`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from latentd.errors import needs_extra

if TYPE_CHECKING:
    from latentd_runtime.model import Model

__all__ = ["train"]

# torch reads this when it is imported. By default its threads spin for milliseconds at each barrier,
# which makes training a hundred times slower as soon as another process wants one of the cores.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")


def train(
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    labels: Any = None,
    feedback: Any = None,
    overwrite: bool = False,
    from_model: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    tensorboard: str | os.PathLike[str] | None = None,
    device: str = "auto",
    **settings: Any,
) -> Model:
    """Train on normal data, write the model folder `out`, and return the model, ready to use.

    `data` is rows, as `score` takes them, or one or more paths, globs or names of data sets. The
    settings are the command line's, with `_` for `-`: `latent=8`, `ignore=["id"]`, `hidden=[400, 200]`.
    `labels` go with an array or images, as `y` does in a .npz. `feedback` is reviewed rows, or their file, with a
    column `verdict`. Without `out`, the model stays in memory.
    """
    with needs_extra("cpu,train"):
        from latentd_runtime.folder import check_destination
        from latentd_training.settings import resolve_settings

        resolved, earlier = resolve_settings(settings, config, from_model)
        if out is not None:
            check_destination(out, overwrite)
        from latentd_training.pipeline import Run, run_training

        return run_training(
            data, labels, feedback, resolved, earlier, Run(out, overwrite, resume, tensorboard, device, from_model)
        )
