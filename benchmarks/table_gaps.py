"""How well blanked cells are filled, beside scikit-learn's IterativeImputer, and how true a cause's `expected` is."""

from __future__ import annotations

import functools
import pickle
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from common import CACHE, print_table, timed, typical_seconds
from public_tables import halves

_ROWS = 3000
_ROUNDS = 3, 10  # of the peer, whose default is the latter
_CATEGORY = 1e9  # added to a category's code, so that the peer's estimator can tell it from a number


class Trees(BaseEstimator):  # type: ignore[misc]
    """Boosted trees that classify categories. IterativeImputer's own way, to round a regression, is far worse."""

    def fit(self, rows: Any, target: Any) -> Trees:
        if target.min() >= _CATEGORY:
            self.trees_ = HistGradientBoostingClassifier(max_iter=40, max_leaf_nodes=15, l2_regularization=1.0)
            self.trees_.set_params(early_stopping=False)
        else:
            self.trees_ = HistGradientBoostingRegressor(loss="absolute_error", early_stopping=False)
        self.trees_.set_params(random_state=0).fit(rows, target)
        return self

    def predict(self, rows: Any) -> Any:
        return self.trees_.predict(rows)


def blanked(unseen: Any) -> Any:
    return unseen.mask(np.random.default_rng(0).random(unseen.shape) < 0.2)


def peer(name: str, rounds: int, seen: Any, gappy: Any) -> tuple[Any, float, Any]:
    """Its filled rows, the seconds that it took to learn, and a function that fills them again."""
    both = pd.concat([seen, gappy], ignore_index=True)
    texts = {column: pd.factorize(both[column]) for column in both.select_dtypes(exclude="number")}
    coded = both.assign(**{key: np.where(codes < 0, np.nan, codes + _CATEGORY) for key, (codes, _) in texts.items()})
    if not (kept := CACHE / f"{name}-imputer-{rounds}.pickle").exists():
        imputer = IterativeImputer(Trees(), max_iter=rounds, tol=0, initial_strategy="most_frequent", random_state=0)
        with warnings.catch_warnings(action="ignore"):
            kept.write_bytes(pickle.dumps(timed(imputer.fit, coded.to_numpy(float))))
    imputer, seconds = pickle.loads(kept.read_bytes())
    fill = functools.partial(imputer.transform, coded[len(seen) :].to_numpy(float))
    filled = pd.DataFrame(fill(), columns=both.columns)
    for column, (_, categories) in texts.items():
        filled[column] = categories[(filled[column] - _CATEGORY).astype(int)]
    return filled, seconds, fill


def quality(filled: Any, truth: Any, judged: Any) -> tuple[float, float]:
    """The numbers' absolute error in standard deviations, and the categories' accuracy: means over columns."""
    errors, hits = [], []
    for name in truth:
        got, true = (table[name][judged[name] & truth[name].notna()] for table in (filled, truth))
        if pd.api.types.is_numeric_dtype(truth[name]):
            errors.append((got.astype(float) - true).abs().mean() / truth[name].std())
        else:
            hits.append((got == true).mean())
    return float(np.nanmean(errors)), 100 * float(np.nanmean(hits))


def filling(name: str, rounds: int, model: Any, seen: Any, unseen: Any) -> list[object]:
    gappy = blanked(unseen)
    theirs, learning, fill = peer(name, rounds, seen, gappy)
    usual = {key: cells.median() if cells.dtype.kind in "if" else cells.mode()[0] for key, cells in seen.items()}
    fills = pd.DataFrame(model.fill(gappy)), theirs, gappy.fillna(usual)
    errors, hits = zip(*(quality(filled, unseen, gappy.isna()) for filled in fills), strict=True)
    ours, again = typical_seconds(lambda: model.fill(gappy)), timed(fill)[1]
    return [name, *(f"{error:.3f}" for error in errors), *hits, f"{learning / ours:.0f}x", f"{again / ours:.0f}x"]


def explaining(name: str, model: Any, unseen: Any) -> list[object]:
    """One number of each row moves by 4 to 8 standard deviations."""
    generator, numbers = np.random.default_rng(0), unseen.select_dtypes("number").astype(float)
    chosen = (generator.random(numbers.shape) * numbers.notna()).idxmax(axis=1)
    is_chosen = pd.DataFrame({column: chosen == column for column in numbers})
    moves = generator.uniform(4, 8, numbers.shape) * generator.choice([-1, 1], numbers.shape) * numbers.std().to_numpy()
    causes = model.score(unseen.assign(**(numbers + moves * is_chosen)), explain=3).causes
    filled = model.fill(unseen.assign(**numbers.mask(is_chosen)))
    found = [
        (abs(cause.expected - true), abs(filled[column][row] - true), numbers_spread, cause.low <= true <= cause.high)
        for column, numbers_spread in numbers.std().items()
        for row, true in numbers[column][is_chosen[column]].dropna().items()
        for cause in causes[row]
        if cause.column == column and cause.expected is not None
    ]
    ours, fills, spreads, within = np.array(found).T
    first = np.mean([row[0].column == column for row, column in zip(causes, chosen, strict=True)])
    return [name, 100 * first, (ours / spreads).mean() / (fills / spreads).mean(), 100 * within.mean()]


def report(tables: dict[str, tuple[Any, Any, Any]]) -> None:
    """From each table's model, the rows that it saw, and others."""
    header = ["table", "error: latentd", "peer", "median", "accuracy: latentd", "peer", "commonest"]
    header += ["speed over fit_transform", "over transform"]
    for rounds in _ROUNDS:
        rows = (filling(name, rounds, model, seen, unseen[:_ROWS]) for name, (model, seen, unseen) in tables.items())
        print_table(f"Filling 20% of the cells; the peer makes {rounds} rounds", header, rows)
    header = ["table", "blamed first, %", "error of expected over fill's", "true value within the range, %"]
    rows = (explaining(name, model, unseen[:_ROWS]) for name, (model, _, unseen) in tables.items())
    print_table("One corrupted cell", header, rows)


if __name__ == "__main__":
    from latentd_training import train

    CACHE.mkdir(exist_ok=True)
    report({name: (train(seen), seen, unseen) for name, (seen, unseen) in halves().items()})
