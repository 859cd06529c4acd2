"""Made-up logs, and ways to compare what a model makes of them."""

import numpy as np

from latentd.results import latest_reports

DAY = 144  # rows
START = np.datetime64("2024-01-01T00:00")
STEP = np.timedelta64(10, "m")
TRAINED = 21 * DAY
MACHINES = {"Pump A": (1, 0), "Pump B": (3, 500), "Pump C": (0.2, -40)}


def plant(count, first=0, seed=0):
    """A row every ten minutes. Demand peaks each noon, flow follows it, and the bearing wanders by itself."""
    random, rows = np.random.default_rng([seed, first]), np.arange(first, first + count)

    def wander():
        return np.convolve(random.normal(size=count + 19), 0.8 ** np.arange(20), "valid") * 0.6

    demand = 50 + 30 * np.exp(-(((rows % DAY - DAY / 2) / 18) ** 2)) + 1.5 * wander()
    return {
        "time": START + rows * STEP,
        "demand": demand.round(2),
        "flow": (2 * demand + random.normal(size=count)).round(2),
        "bearing": (60 + wander()).round(3),
        "valve": random.choice(["open", "shut", "manual"], count, p=[0.9, 0.07, 0.03]).astype(object),
    }


def fleet(machines, count, first=0):
    """Interleaved. `machines` gives each name its scale and its offset."""
    logs = []
    for name, (scale, offset) in machines.items():
        log = plant(count, first, seed=sum(name.encode()))
        logs.append({"machine": np.full(count, name, object), **log})
        logs[-1] |= {column: log[column] * scale + offset for column in ("demand", "flow", "bearing")}
    return {column: np.stack([log[column] for log in logs], 1).ravel() for column in logs[0]}


def part(log, rows):
    return {name: values[rows] for name, values in log.items()}


def row_of(moment, log):
    return int(np.searchsorted(log["time"], np.datetime64(moment)))


def in_pieces(model, log, cuts, state=None):
    """The scores, p-values and incidents, and the last state."""
    results = []
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        results.append(model.score(part(log, slice(start, stop)), state=state))
        state = results[-1].state
    scores, p_values = (np.concatenate([getattr(each, name) for each in results]) for name in ("score", "p_value"))
    return scores, p_values, latest_reports(each for result in results for each in result.incidents), state


def assert_same_incidents(got, wanted):
    got, wanted = (sorted(each, key=lambda incident: (incident.start, incident.group)) for each in (got, wanted))
    assert [incident[:5] for incident in got] == [incident[:5] for incident in wanted]
    np.testing.assert_allclose([each.p_value for each in got], [each.p_value for each in wanted], rtol=1e-4)
    assert [[cause[:2] for cause in each.causes] for each in got] == [[c[:2] for c in each.causes] for each in wanted]
