"""How a table's numbers are ranked, and that drawn rows follow them."""

import numpy as np
import pandas as pd
import pytest

from latentd_runtime.kinds.table.guessing.layout import Layout
from latentd_training import train
from latentd_training.kinds.table.guessing.ranks import fit_ranks
from support import correlated


def goods(count, seed=0):
    random = np.random.default_rng(seed)
    dose = random.lognormal(2.5, 1, count)
    return pd.DataFrame(
        {
            "speed": random.normal(1500, 100, count).round(),
            "price": np.minimum(random.lognormal(12, 0.6, count).round(-2), 500_001),
            "dose": np.where(dose < 10, dose.round(1), dose.round()),
            "hours": np.where(random.random(count) < 0.4, 40, random.integers(1, 80, count)),
            "exact": np.where(random.random(count) < 0.2, np.pi, random.normal(3, 1, count)),
        }
    )


@pytest.fixture(scope="module")
def model():
    return train(goods(4000), epochs=10)


@pytest.fixture(scope="module")
def drawn(model):
    return model.sample(100_000, seed=0).to_pandas()


def test_a_smooth_column_is_drawn_without_clumps(drawn):
    counts = drawn.speed.value_counts().reindex(range(1400, 1601)).to_numpy()
    expected = len(drawn) * np.exp(-0.5 * (np.arange(-100, 101) / 100) ** 2) / (100 * np.sqrt(2 * np.pi))
    assert np.abs(np.log(counts / expected)).mean() < 0.12  # the training rows' own counts are off by 0.22


def test_numbers_keep_the_precision_that_they_have_at_their_size(drawn):
    assert ((drawn.price % 100 == 0) | (drawn.price == 500_001)).mean() > 0.995
    assert (drawn.dose[drawn.dose > 25] % 1 == 0).mean() > 0.99 and (drawn.dose[drawn.dose < 9] % 1 != 0).mean() > 0.8


def test_spikes_are_drawn_exactly_and_as_often_as_they_occur(drawn):
    real = goods(4000)
    for name, value in (("hours", 40), ("exact", np.pi), ("price", 500_001)):
        assert (drawn[name] == value).mean() == pytest.approx((real[name] == value).mean(), rel=0.15)
    assert set(drawn.exact) & set(real.exact) == {np.pi}


def test_every_number_comes_back_from_its_rank(model):
    learned, real = model.manifest.guessing, goods(4000)
    layout = Layout(model.manifest.schema.columns, learned.ranks, learned.components)
    for column, name in enumerate(real):
        values, columns = real[name].to_numpy(float), np.full(len(real), column)
        back = layout.values_at(columns, np.mean(layout.stretches(columns, values), 0))
        assert np.isclose(back, values, rtol=1e-6, atol=1e-6).mean() > 0.97, name


@pytest.mark.parametrize(
    "readings", [[5.0], [5.0] * 9, [1.0, 2.0], [0.0] * 500 + [1.0], [-1e308, 0.0, 0.0, 0.0, 1e308]]
)
@pytest.mark.parametrize("decimals", [None, 0])
def test_ranks_rise_for_any_readings(readings, decimals):
    ranks = fit_ranks(np.array(readings), decimals, 16)
    axis = np.column_stack([ranks.starts, ranks.ends]).ravel()
    assert np.isfinite(axis).all() and (np.diff(axis) >= 0).all()
    assert (ranks.values[0], ranks.values[-1]) == (min(readings), max(readings))


@pytest.mark.parametrize("columns", [1, 2, 64])
def test_rows_of_any_width_are_drawn_from_noise_in_one_run(columns):
    real = correlated(1500, columns=columns)
    model = train(real, epochs=30)
    drawn = model.sample(2000, seed=0).rows
    np.testing.assert_allclose(drawn.std(0), real.std(0), rtol=0.2)
    np.testing.assert_allclose(np.corrcoef(drawn.T), np.corrcoef(real.T), atol=0.2)
    np.testing.assert_allclose(model.sample(3, seed=0, offset=1997).rows, drawn[1997:], atol=1e-3)


def test_rows_that_stray_from_tightly_related_numbers_are_drawn_again(model):
    random = np.random.default_rng(0)
    real = np.sin(random.uniform(-1, 1, (3000, 2)) @ random.normal(0, 2, (2, 10))) + random.normal(0, 0.01, (3000, 10))
    curved = train(real, epochs=40)
    assert curved.manifest.guessing.redrawn > 0 and model.manifest.guessing.redrawn == 0
    drawn = curved.sample(4000, seed=1).rows
    assert 0.002 < curved.score(drawn).anomaly.mean() < 0.03
    np.testing.assert_allclose(curved.sample(300, seed=1, offset=3700).rows, drawn[3700:], atol=1e-3)
