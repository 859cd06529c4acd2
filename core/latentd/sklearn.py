"""latentd as a scikit-learn outlier detector and transformer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from latentd.errors import InvalidInput, needs_extra
from latentd.rows import Array

with needs_extra("cpu,train"):
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, OutlierMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data


class InvalidValue(InvalidInput, ValueError):
    """scikit-learn expects a ValueError of bad data and bad parameters."""


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidValue(error.problem, error.row, error.column, error.source) from None


class Detector(ClassNamePrefixFeaturesOutMixin, OutlierMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns normal rows. `predict` gives -1 for an anomaly and 1 otherwise, and `transform` gives codes.

    The parameters are the options of `latentd train`, and None leaves one to its default. `score_method` is
    `--score`, since scikit-learn keeps that name for a method. `time` is "none", because scikit-learn shuffles and
    splits rows. A data frame may hold text and gaps. After `fit`, `model_` is the latentd model.
    """

    def __init__(
        self,
        *,
        false_alarm_rate: float | None = None,
        seed: int | None = None,
        device: str = "auto",
        label_column: Any = None,
        normal: Any = None,
        ignore: Any = None,
        categorical: Any = None,
        numeric: Any = None,
        missing: Any = None,
        weight_column: Any = None,
        decimal: Any = None,
        on_bad_row: Any = None,
        range: Any = None,
        group: Any = None,
        feedback: Any = None,
        from_model: Any = None,
        config: Any = None,
        arch: Any = None,
        backbone: Any = None,
        image_size: Any = None,
        hidden: Any = None,
        latent: Any = None,
        beta: Any = None,
        plain: Any = None,
        conditional: Any = None,
        likelihood: Any = None,
        epochs: Any = None,
        batch_size: Any = None,
        learning_rate: Any = None,
        score_method: Any = None,
        time: str = "none",
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.seed = seed
        self.device = device
        self.label_column = label_column
        self.normal = normal
        self.ignore = ignore
        self.categorical = categorical
        self.numeric = numeric
        self.missing = missing
        self.weight_column = weight_column
        self.decimal = decimal
        self.on_bad_row = on_bad_row
        self.range = range
        self.group = group
        self.feedback = feedback
        self.from_model = from_model
        self.config = config
        self.arch = arch
        self.backbone = backbone
        self.image_size = image_size
        self.hidden = hidden
        self.latent = latent
        self.beta = beta
        self.plain = plain
        self.conditional = conditional
        self.likelihood = likelihood
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.score_method = score_method
        self.time = time

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` counts only beside `normal` or `conditional`, as each row's label."""
        from latentd_training import train

        options = self.get_params(deep=False)
        options["score"] = options.pop("score_method")
        uses_labels = (self.normal is not None or self.conditional) and self.label_column is None
        rows = self._checked(X, reset=True)
        with _as_value_errors():
            self.model_ = train(rows, labels=y if uses_labels else None, **options)
        self._n_features_out = self.model_.manifest.latent_size
        # Just above the rate, since a row whose p-value equals it is flagged, and one whose decision is 0 is not.
        self.offset_ = float(np.log(self.model_.info().false_alarm_rate)) + 1e-12
        return self

    def score_samples(self, X: Any) -> Array:
        """The logarithm of each row's p-value: the lower, the more unusual."""
        rows = self._checked(X)
        with _as_value_errors():
            logarithms: Array = np.log(self.model_.score(rows).p_value)
        return logarithms

    def decision_function(self, X: Any) -> Array:
        """Negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        return self.fit(X, y).predict(X)

    def transform(self, X: Any) -> Array:
        rows = self._checked(X)
        with _as_value_errors():
            return self.model_.encode(rows).mean

    def inverse_transform(self, X: Any) -> Any:
        """An array, or a dict of columns if it was fitted on a data frame."""
        check_is_fitted(self)
        with _as_value_errors():
            return self.model_.decode(np.asarray(X))

    def _checked(self, X: Any, reset: bool = False) -> Any:
        if not reset:
            check_is_fitted(self)
        has_names = hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns)
        options = {"skip_check_array": True} if has_names else {"ensure_all_finite": "allow-nan", "allow_nd": True}
        rows = validate_data(self, X, reset=reset, ensure_min_samples=2 if reset else 1, **options)
        if reset or has_names == hasattr(self, "feature_names_in_"):
            return rows
        # scikit-learn has warned of the mismatch, and goes by position.
        return np.asarray(rows, float) if has_names else dict(zip(self.feature_names_in_, rows.T, strict=True))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
