import inspect
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import latentd
from latentd.sklearn import Detector
from latentd_training import train
from latentd_training.settings import Settings
from support import correlated, pumps


def test_scikit_learns_own_checks_pass():
    detector = Detector(epochs=1, hidden=[8], false_alarm_rate=0.1)
    results = check_estimator(detector, on_fail=None, on_skip=None)
    failed = {result["check_name"]: str(result["exception"]) for result in results if result["status"] == "failed"}
    assert "at least 12" in failed.pop("check_fit2d_1feature")  # it fits on 10 rows
    # That one asks for seven digits, and float32 may round a row differently by its place in a batch.
    if message := failed.pop("check_methods_sample_order_invariance", None):
        assert float(re.search(r"Max absolute difference.*: (\S+)", message)[1]) < 1e-5
    assert not failed
    assert sum(result["status"] == "passed" for result in results) > 40


def test_every_option_that_decides_what_is_learned_is_a_parameter():
    options = {*Settings.__struct_fields__, *inspect.signature(train).parameters}
    of_files = {
        "data",
        "labels",
        "settings",
        "out",
        "overwrite",
        "resume",
        "tensorboard",
        "encoding",
        "header_row",
        "sheet",
        "format",
    }
    assert set(Detector().get_params()) >= options - of_files - {"score"} | {"score_method"}


def test_a_frame_with_text_and_gaps_gets_the_models_own_alarms():
    detector, rows = Detector(epochs=20).fit(pd.DataFrame(pumps(600))), pd.DataFrame(pumps(50, seed=1))
    rows.loc[3, "pressure"] = 30
    assert (detector.predict(rows) == -1).tolist() == detector.model_.score(rows).anomaly.tolist()
    assert detector.score_samples(rows).argmin() == 3
    assert detector.set_output(transform="pandas").transform(rows[10:]).index[0] == 10
    with pytest.raises(ValueError, match="flow") as refusal:
        detector.predict(rows.assign(flow="fast"))
    assert isinstance(refusal.value, latentd.InvalidInput)


def test_it_works_in_pipelines_and_searches():
    rows, sign = correlated(600), np.where(np.arange(600) % 20, 1, -1)
    rows[sign < 0, :2] = 3, -3
    pipeline = make_pipeline(StandardScaler(), Detector(epochs=10, normal=1))
    search = GridSearchCV(pipeline, {"detector__latent": [1, 3]}, scoring="roc_auc", cv=2).fit(rows, sign)
    assert search.best_score_ > 0.95
    side = rows.mean(1) > 0
    assert make_pipeline(Detector(epochs=20), LogisticRegression()).fit(rows, side).score(rows, side) > 0.85
