import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from operator import methodcaller

import numpy as np
import pandas as pd

from latentd_training import train
from support import pumps

FRAME = pd.DataFrame(pumps(40, seed=1)).set_index("serial")[::-1]
TAG = "<img src=x onerror=alert(1)>"


def test_results_keep_the_frames_index_in_process_and_over_the_wire(table_model, server):
    for model in (table_model, server.client("pumps"), table_model.tracker()):
        result = model.score(FRAME, explain=1, on_bad_row="mark")
        frame = result.to_pandas()
        assert frame.index.equals(FRAME.index) and frame.score.tolist() == result.score.tolist()
        assert frame.cause_1.tolist() == [causes[0].column for causes in result.causes] and frame.error.isna().all()
        assert pd.DataFrame(result).p_value.tolist() == result.p_value.tolist()
    codes = table_model.encode(FRAME)
    assert codes.to_pandas().mean_0[FRAME.index[3]] == codes.mean[3, 0]


def test_samples_of_every_kind_make_frames(table_model, array_model, image_model):
    assert list(table_model.sample(3).to_pandas()) == table_model.info().columns
    assert array_model.sample(3).to_pandas().shape == (3, 10)
    assert image_model.sample(3).to_pandas().rows[2].shape == (8, 8)


def test_a_notebook_shows_names_and_values_as_text():
    model = train({TAG: [TAG, "other"] * 20, "x": np.random.default_rng(0).normal(size=40)}, epochs=1)
    for shown in (model, model.sample(30, seed=0), model.score({TAG: [TAG + "!"], "x": [0]}, explain=1)):
        assert "&lt;img" in shown._repr_html_() and "<img" not in shown._repr_html_()


def test_models_and_clients_go_to_worker_processes(table_model, server):
    models = [table_model, server.client("pumps", timeout=60)]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for result in pool.map(methodcaller("score", FRAME), models):
            np.testing.assert_allclose(result.score, table_model.score(FRAME).score, rtol=1e-5)
    assert pickle.loads(pickle.dumps(table_model)).version == table_model.version
