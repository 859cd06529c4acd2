"""Every method, in process and over the wire. The two must not differ."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

import latentd
from latentd.packing import pack
from latentd.values import key_of
from latentd.wire import latent_service_pb2 as pb
from latentd.wire.rows import read_rows, write_rows
from support import assert_same_rows, correlated, pumps

ROW = {"mode": "normal", "speed": 1500, "flow": 50.0, "pressure": 3.0, "vibration": 1.0, "valve open": True}


@pytest.fixture(params=["in process", "over gRPC"], scope="module")
def open_model(request, models, server):
    if request.param == "in process":
        return lambda name, **options: latentd.load(models / name, **options)
    return server.client


@pytest.fixture(scope="module")
def table(open_model):
    return open_model("pumps")


@pytest.fixture(scope="module")
def digits(open_model):
    return open_model("digits")


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).astype({"mode": "category", "taken": "datetime64[s]"}),
        lambda columns: pd.DataFrame(columns).to_dict("records"),
        lambda columns: pd.DataFrame(columns).to_records(),
        lambda columns: pa.table(pd.DataFrame(columns)),
        lambda columns: pl.from_pandas(pd.DataFrame(columns)),
        lambda columns: pl.from_pandas(pd.DataFrame(columns)).with_columns(pl.col("mode").cast(pl.Categorical)),
        lambda columns: {f" {name.upper()}": values.tolist() for name, values in reversed(columns.items())},
        lambda columns: {name: [f" {value} ".upper() for value in values] for name, values in columns.items()},
    ],
)
def test_every_form_of_a_table_scores_the_same(table, table_model, convert):
    rows = pumps(200, seed=1)
    np.testing.assert_allclose(table.score(convert(rows)).score, table_model.score(rows).score, rtol=1e-5)


@pytest.mark.parametrize(
    "values",
    [
        pd.to_datetime(["2020-01-01", "2020-01-02"]),
        pd.to_datetime(["2020-01-01 08:00", "2020-01-01 16:00"]).tz_localize("Europe/Berlin"),
        pd.to_timedelta(["1h", "90min"]),
        pd.array([2**60 + 1, 2**60 + 3], "Int64"),
        pd.Categorical(np.float32([0.1, 0.3])),
        pd.arrays.SparseArray([0.0, 1.5]),
    ],
    ids=lambda values: str(values.dtype),
)
def test_a_typed_value_has_one_key_in_every_container(values):
    frame = pd.DataFrame({"x": np.zeros(300), "typed": pd.Series(values).take([0, 1] * 150).array})
    wanted = [None, *map(key_of, np.asarray(values)[::-1])]
    frame["typed"] = frame["typed"].where(frame.index > 0)
    forms = [frame, frame[:3]]
    if not isinstance(values.dtype, pd.SparseDtype | pd.CategoricalDtype):
        forms += [frame.to_dict("records"), pa.table(frame), pl.from_pandas(frame)]
    assert len(set(wanted)) == 3
    for form in forms:
        message = pb.Rows()
        write_rows(message, pack(form))
        for rows in (pack(form), read_rows(message)):
            column = rows.columns["typed"][:3]
            assert list(map(key_of, column if isinstance(column, np.ndarray) else column.tolist())) == wanted


def test_a_score_does_not_depend_on_its_batch(table, digits, images):
    frame = pd.DataFrame(pumps(600, seed=2))
    for model, rows in ((table, frame), (digits, images[:600])):
        together = model.score(rows)
        for size in (1, 7):
            apart = np.concatenate([model.score(rows[start : start + size]).score for start in range(0, 70, size)])
            np.testing.assert_allclose(apart, together.score[:70], rtol=1e-5)
        assert ((together.p_value > 0) & (together.p_value <= 1)).all()
        assert (together.anomaly == (together.p_value <= 0.01)).all()


def test_the_false_alarm_rate_holds_and_can_be_changed(table):
    rows = pumps(20_000, seed=3)
    assert 0.003 < table.score(rows).anomaly.mean() < 0.022
    assert 0.07 < table.score(rows, false_alarm_rate=0.1).anomaly.mean() < 0.13


def test_causes_name_the_column_in_the_users_units(table):
    result = table.score([ROW, {**ROW, "flow": 75}, {**ROW, "mode": " Reverse"}, {**ROW, "speed": None}], explain=2)
    assert result.anomaly.tolist() == [False, True, True, True]
    flow, mode, speed = (causes[0] for causes in result.causes[1:])
    assert (flow.column, flow.observed) == ("flow", 75) and 44 < flow.expected < 58
    assert mode == ("mode", "Reverse", "normal")
    assert (speed.column, speed.observed) == ("speed", None)
    assert len(table.score([ROW], explain=99).causes[0]) == 1


def test_a_gap_that_training_saw_is_no_alarm_and_no_zero(table):
    missing, zero = table.score([{**ROW, "vibration": None}, {**ROW, "vibration": 0}]).score
    assert missing != zero and not table.score([{**ROW, "vibration": "?"}]).anomaly[0]


@pytest.mark.parametrize(
    ("bad", "column", "words"),
    [
        ({**ROW, "flow": "secret"}, "flow", "found text"),
        ({**ROW, "flow": float("inf")}, "flow", "infinity"),
        ({**ROW, "flow": "about 50"}, "flow", "found text"),
        ({name: value for name, value in ROW.items() if name != "vibration"}, "vibration", "no such key"),
    ],
)
def test_a_bad_row_is_named_or_marked(table, bad, column, words):
    with pytest.raises(latentd.InvalidInput, match=words) as raised:
        table.score([ROW, bad, ROW])
    assert (raised.value.row, raised.value.column) == (1, column) and "secret" not in str(raised.value)
    marked = table.score([ROW, bad, ROW], on_bad_row="mark", explain=1)
    assert marked.error[0] is None and words in marked.error[1] and marked.causes[1] == []
    assert np.isnan(marked.p_value).tolist() == [False, True, False] and not marked.anomaly[1]


def test_huge_values_score_finitely_and_high(table, open_model):
    assert np.isfinite((result := table.score([{**ROW, "flow": value} for value in (1e6, 1e30, -1e308)])).score).all()
    assert result.anomaly.all() and (result.p_value > 0).all() and np.isfinite(result.reconstruction_error).all()
    assert open_model("array").score(np.full((1, 10), 1e300)).anomaly[0]


@pytest.mark.parametrize(
    ("name", "rows", "words"),
    [
        ("pumps", np.zeros((2, 6)), "named columns"),
        ("pumps", [{"mode": "idle"}], "no such column"),
        ("pumps", ROW, "list of one dict"),
        ("pumps", {"mode": ["idle"], "speed": [1, 2]}, "2 values"),
        ("array", np.zeros((2, 9)), r"\[N, 10\]"),
        ("array", np.zeros(10), r"\[N, 10\]"),
        ("array", np.full((1, 10), np.nan), "NaN"),
        ("array", [ROW], "unnamed"),
        ("array", [[1, 2], [3]], "one shape"),
        ("digits", np.zeros((2, 8, 8), np.float32), "uint8"),
        ("digits", np.zeros((2, 9, 8), np.uint8), r"\[N, 8, 8\]"),
        ("digits", np.full((1, 8, 8), 256), "0 to 255"),
        ("digits", [b"not an image"], "not a PNG"),
        ("digits", 7, "rows must be"),
    ],
)
def test_wrong_rows_are_told_what_was_expected(open_model, name, rows, words):
    with pytest.raises(latentd.InvalidInput, match=words):
        open_model(name).score(rows)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.score([ROW], false_alarm_rate=5),
        lambda model: model.score([ROW], explain=-1),
        lambda model: model.score([ROW], on_bad_row="skip"),
        lambda model: model.sample(-1),
        lambda model: model.sample(1, prior="other"),
        lambda model: model.interpolate([ROW]),
        lambda model: model.decode(np.zeros((1, 99))),
        lambda model: model.decode([ROW]),
        lambda model: model.decode(np.full((1, model.info().latent_size), np.inf)),
    ],
)
def test_wrong_options_are_refused(table, call):
    with pytest.raises(latentd.InvalidInput):
        call(table)


def test_what_a_model_lacks_is_unsupported(table, digits, images):
    for call in (
        lambda: table.score([ROW], heatmap=True),
        lambda: table.sample(1, label="a"),
        lambda: digits.score(images[:1], explain=1),
    ):
        with pytest.raises(latentd.Unsupported):
            call()


def test_no_rows_give_empty_results(table, digits, images):
    assert len(table.score([], explain=1).score) == len(table.encode([]).mean) == 0
    assert digits.reconstruct(images[:0]).shape == digits.sample(0).rows.shape == (0, 8, 8)


def test_an_image_scores_the_same_in_every_form(digits, images, tmp_path):
    file = io.BytesIO()
    Image.fromarray(images[0]).save(file, "PNG")
    (tmp_path / "one.png").write_bytes(file.getvalue())
    forms = [
        [file.getvalue()],
        [tmp_path / "one.png"],
        [Image.fromarray(images[0])],
        images[:1].tolist(),
        images[:1, :, :, None],
    ]
    assert {float(digits.score(form).score[0]) for form in forms} == {float(digits.score(images[:1]).score[0])}


def test_a_heat_map_is_hottest_at_the_damage(digits, images):
    damaged = images[:20].copy()
    damaged[:, 5:8, 0] = 255
    heat = digits.score(damaged, heatmap=True).heatmap
    assert heat.shape == (20, 8, 8) and heat[:, 5:, 0].mean() > 1 > heat[:, :3, 5:].mean()


def test_reconstruction_error_is_the_mean_squared_error(open_model, digits, images, array_model):
    error = ((digits.reconstruct(images[:50]) / 255 - images[:50] / 255) ** 2).mean(axis=(1, 2))
    np.testing.assert_allclose(digits.score(images[:50]).reconstruction_error, error, rtol=0.03)
    rows, model = correlated(50, seed=1), open_model("array")
    deviations = [column.deviation for column in array_model.manifest.schema.columns]
    error = (((model.reconstruct(rows) - rows) / deviations) ** 2).mean(axis=1)
    np.testing.assert_allclose(model.score(rows).reconstruction_error, error, rtol=1e-3)


def test_codes_decode_to_the_reconstruction_and_paths_include_their_ends(table, table_model):
    rows = pumps(3, seed=4)
    rebuilt = table_model.reconstruct(rows)
    assert_same_rows(table.decode(table.encode(rows).mean), rebuilt)
    assert_same_rows({name: column[::4] for name, column in table.interpolate(rows, steps=9).items()}, rebuilt)
    assert rebuilt["mode"].tolist() == rows["mode"].tolist()


@pytest.mark.parametrize("options", [{}, {"prior": "normal"}, {"like": pumps(7, seed=5)}])
def test_a_sample_depends_only_on_its_seed_and_index(table, table_model, options):
    whole = table_model.sample(9000, seed=1, **options)
    assert_same_rows(table.sample(9000, seed=1, **options).rows, whole.rows)
    part = table.sample(5, seed=1, offset=8990, **options)
    assert_same_rows(part.rows, {name: column[8990:8995] for name, column in whole.rows.items()})
    assert (part.latent == whole.latent[8990:8995]).all()


def test_an_omitted_seed_is_fresh_and_reported(digits):
    first, second = digits.sample(4), digits.sample(4)
    assert first.seed != second.seed and (digits.sample(4, seed=first.seed).rows == first.rows).all()


def test_labels_steer_a_conditional_model(digits, images):
    from sklearn.svm import SVC

    from latentd_training.named_data import digits as labelled

    classifier = SVC().fit(images.reshape(-1, 64), labelled()[1])
    for label in (3, "7.0"):
        assert (
            classifier.predict(digits.sample(100, seed=0, label=label).rows.reshape(-1, 64)) == float(label)
        ).mean() > 0.9
    codes = digits.encode(images[:10], label=range(10)).mean
    assert (digits.decode(codes, label=range(10)) == digits.reconstruct(images[:10], label=range(10))).all()
    with pytest.raises(latentd.InvalidInput, match="with a label"):
        digits.decode(codes)
    with pytest.raises(latentd.InvalidInput, match="must be one of"):
        digits.sample(1, label="cat")


def test_a_pinned_version_refuses_any_other(open_model, table_model):
    assert open_model("pumps", version=table_model.version).score([ROW]).model_version == table_model.version
    with pytest.raises(latentd.ModelChanged):
        open_model("pumps", version="0123").score([ROW])
    with pytest.raises(latentd.ModelNotFound):
        open_model("absent").score([ROW])
