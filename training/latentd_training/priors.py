"""The fitted prior: a variational Gaussian mixture on the training codes, one for each class."""

from __future__ import annotations

import warnings

import numpy as np
from sklearn.mixture import BayesianGaussianMixture
from threadpoolctl import threadpool_limits

from latentd.rows import Array
from latentd_runtime.manifest import Component

ROWS_PER_COMPONENT = 100
_FEWEST_ROWS = 3  # a component of fewer would give those rows away
_MOST_STORED_VALUES = 60_000
_ITERATIONS = 12


def class_shares(labels: Array, classes: int) -> dict[int, float]:
    """`labels` index the classes, and are all 0 if there are none. Rows without a label form a class of -1."""
    return {
        label: max(int((labels == label).sum()), 1) / len(labels)
        for label in range(min(0, labels.min()), max(1, classes))
    }


def fit_prior(
    codes: Array, labels: Array, shares: dict[int, float], most_components: int, seed: int
) -> list[Component]:
    size = codes.shape[1]
    budget = max(1, min(most_components, _MOST_STORED_VALUES // (size * (size + 3) // 2)))
    components = []
    for label, share in shares.items():
        own = codes[labels == label]
        if len(own) < 2 * _FEWEST_ROWS:
            own, count = codes, 1
        else:
            count = max(1, min(len(own) // ROWS_PER_COMPONENT, round(budget * share)))
        for weight, mean, covariance in _gaussians(own.astype(np.float64), count, seed):
            factor = np.linalg.cholesky(covariance)[np.tril_indices(size)]
            components.append(Component(share * weight, _short(mean), _short(factor), label))
    return components


def _gaussians(codes: Array, count: int, seed: int) -> list[tuple[float, Array, Array]]:
    size = codes.shape[1]
    spread = np.cov(codes.T).reshape(size, size)
    spread += np.eye(size) * (1e-4 * spread.trace() / size + 1e-8)
    mixture = BayesianGaussianMixture(
        n_components=count,
        weight_concentration_prior_type="dirichlet_distribution",
        # Weak priors: the defaults would widen each component towards the whole of the data.
        mean_precision_prior=0.01,
        covariance_prior=0.1 * spread,
        degrees_of_freedom_prior=size,
        max_iter=_ITERATIONS,
        random_state=seed % 2**32,
    )
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        mixture.fit(codes)
    rows = mixture.weights_ * len(codes)
    # Its covariances are shrunk by the prior's degrees of freedom, and samples would be too narrow.
    covariances = mixture.covariances_ * ((rows + size) / np.maximum(rows, 1))[:, None, None]
    kept = np.flatnonzero(rows >= min(_FEWEST_ROWS, rows.max()))
    return [(float(rows[index] / rows[kept].sum()), mixture.means_[index], covariances[index]) for index in kept]


def _short(values: Array) -> list[float]:
    return [float(f"{value:.5g}") for value in values.tolist()]
