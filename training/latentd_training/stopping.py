"""Early stopping that is not fooled by a small or heavy-tailed validation set."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from latentd_training.vae import Vae

_PATIENCE = 4  # checks in a row that are clearly worse than the best
_PLATEAU = 25  # checks in a row that are no better
_FEWEST_ROWS = 8


@dataclass
class EarlyStopping:
    best_losses: Tensor | None = None
    best_weights: dict[str, Tensor] | None = None
    since_best: int = 0
    worse: int = 0

    def observe(self, losses: Tensor, model: Vae) -> bool:
        """Takes each validation example's loss. True if training should stop."""
        if len(losses) < _FEWEST_ROWS:
            return False
        change = None if self.best_losses is None else losses - self.best_losses
        if change is not None:
            change = change.clamp(float(change.quantile(0.05)), float(change.quantile(0.95)))
        if change is None or change.mean() < 0:
            self.best_losses, self.best_weights = losses, model.learned()
            self.since_best = self.worse = 0
            return False
        self.since_best += 1
        clearly_worse = change.mean() > 3 * change.std() / len(change) ** 0.5
        self.worse = self.worse + 1 if clearly_worse else 0
        return self.worse >= _PATIENCE or self.since_best >= _PLATEAU

    def restore(self, model: Vae) -> None:
        """Go back to the best weights, if the last ones are clearly worse."""
        if self.worse and self.best_weights:
            model.load_state_dict(self.best_weights, strict=False)
