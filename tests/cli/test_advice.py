import numpy as np
import pandas as pd

from support import pumps, run


def test_far_more_alarms_than_chance_explains_are_pointed_out(models, tmp_path):
    rows = pd.DataFrame(pumps(500, seed=1))
    for shift, warns in ((0, False), (1, True)):
        rows.assign(pressure=rows.pressure + shift).to_csv(tmp_path / "rows.csv")
        done = run("score", models / "pumps", tmp_path / "rows.csv", f"--out={tmp_path}/out.csv")
        assert ("drifted" in done.stderr) == ("--explain" in done.stderr) == warns


def test_the_advice_on_many_alarms_suits_images(models, images, tmp_path):
    np.save(tmp_path / "odd.npy", 255 - images[:100])
    done = run("score", models / "digits", tmp_path / "odd.npy", f"--out={tmp_path}/out.csv")
    assert "--heatmaps" in done.stderr and "column" not in done.stderr
