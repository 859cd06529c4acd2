"""Small files that each stand for a kind of fault, through the command line."""

import numpy as np
import pandas as pd
import pytest

import latentd
from latentd_cli.app import app
from latentd_training import train
from support import DATA, dataset_of, shared

FAULTS = DATA.parent / "faults"


@pytest.fixture(scope="module")
def score(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    train(shared("../faults") / "normal.csv", folder / "model", epochs=5)

    def scores(name, *options, model=folder / "model"):
        app(["score", str(model), str(FAULTS / name), *options, f"--out={folder}/out.csv"], standalone_mode=False)
        return pd.read_csv(folder / "out.csv")

    scores.model = latentd.load(folder / "model")
    return scores


@pytest.mark.parametrize("name", [path.name for path in sorted(FAULTS.glob("same-*"))] or ["absent"])
def test_the_same_rows_give_the_same_scores(score, name):
    assert score(name)["score"].tolist() == score("clean.csv")["score"].tolist()
    if name != "same-records.jsonl":
        np.testing.assert_array_equal(dataset_of(FAULTS / name).tensor, dataset_of(FAULTS / "clean.csv").tensor)


def test_categories_are_learned_as_typed(score):
    frame = pd.read_csv(FAULTS / "clean.csv")
    assert set(score.model.sample(200, seed=0).rows["plan"]) == {"$1,000", "$2,500", "free"}
    np.testing.assert_allclose(score.model.score(frame).score, score("clean.csv")["score"], rtol=1e-6)


def test_broken_rows_stop_the_job_or_are_marked(score):
    with pytest.raises(latentd.InvalidInput, match=r"row 5 .*quote"):
        score("stop-open-quote.csv")
    assert score("stop-open-quote.csv", "--on-bad-row=mark")["error"].notna().tolist() == [n == 5 for n in range(20)]
    with pytest.raises(latentd.InvalidInput, match=r"row 0 .*5 cells"):
        score("stop-extra-cell.csv")


def schema_of(name, **settings):
    return dataset_of(shared("../faults") / name, **settings).schema


def test_training_finds_the_header_and_the_columns():
    with pytest.raises(latentd.InvalidInput, match="--decimal"):
        schema_of("train-volts.tsv")
    assert schema_of("train-volts.tsv", decimal="point").columns[0].mean == pytest.approx(3.7, 0.01)
    assert [column.name for column in schema_of("train-gap-in-first-row.csv").columns] == ["mode", "speed"]
    with pytest.raises(latentd.InvalidInput, match="--header-row"):
        schema_of("train-no-header.csv")
    assert len(dataset_of(FAULTS / "train-no-header.csv", header_row=0).tensor) == 40
    assert [column.name for column in schema_of("train-not-dates.csv").columns] == ["unit", "firmware", "key_force"]
    assert list(schema_of("train-date-parts.csv").left_out) == ["Year", "Month", "Day", "Hour"]


def test_none_is_a_category_unless_it_is_named_as_missing():
    assert "None" in train(shared("../faults") / "train-none-category.csv", epochs=2).sample(50).rows["fault"]
    column = schema_of("train-none-category.csv", missing="None").columns[0]
    assert column.has_missing and "None" not in column.categories


def test_each_page_of_a_tiff_is_a_row(score, models):
    scores = score("five-pages.tif", model=models / "digits")
    assert scores["row"].tolist() == [0, 1, 2, 3, 4] and scores["score"].nunique() == 5
