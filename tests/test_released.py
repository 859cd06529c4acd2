"""Every model folder that a release wrote still gives the answers that it gave then."""

import numpy as np
import pandas as pd
import pytest

from latentd_cli.app import app
from support import DATA, shared

FOLDERS = sorted(DATA.parent.glob("released/format-*/expected/*"))


@pytest.mark.parametrize("expected", FOLDERS or [None], ids=lambda path: path and f"{path.parts[-3]}/{path.name}")
def test_a_released_folder_gives_its_answers(expected, tmp_path, monkeypatch):
    shared("../released")
    name = expected.name
    monkeypatch.chdir(expected.parent.parent)
    data = next(expected.parent.parent.glob(f"{name}.*"), expected.with_name("images.npy")).name
    arguments = {"score": [data], "encode": [data], "sample": ["--count=8", "--seed=1"]}
    # int8 rounds differently from one processor to the next.
    tolerance = {"rtol": 0.05 if name == "int8" else 1e-4, "atol": 1e-5}

    answers = sorted(expected.iterdir())
    assert [file.stem for file in answers] == sorted(arguments)
    for wanted in answers:
        got = tmp_path / wanted.name
        app([wanted.stem, name, *arguments[wanted.stem], f"--out={got}"], standalone_mode=False)
        if wanted.suffix == ".csv":
            pd.testing.assert_frame_equal(pd.read_csv(got), pd.read_csv(wanted), **tolerance)
        else:
            got, wanted = np.load(got), np.load(wanted)
            assert got.dtype == wanted.dtype
            one_step = {"atol": 1} if got.dtype == np.uint8 else {}
            np.testing.assert_allclose(got.astype(float), wanted, **{**tolerance, **one_step})
