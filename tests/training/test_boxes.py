import base64
import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

import latentd
from latentd_runtime.kinds.image.boxes import MOST_BOXES, boxes_of
from latentd_training import train
from support import Server, http, run

SPOT = (90, 16, 120, 40)


def plates(count):
    return np.random.default_rng(0).integers(100, 140, (count, 96, 160), np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    train(plates(150), folder / "plates", arch="mlp", hidden=[16], image_size="24x40", epochs=30)
    good, spotted = plates(2)
    spotted[SPOT[1] : SPOT[3], SPOT[0] : SPOT[2]] = 255
    Image.fromarray(good).save(folder / "good.png")
    Image.fromarray(spotted).save(folder / "spotted.png")
    return folder


def test_each_hot_region_gets_a_box_and_the_hottest_comes_first():
    heat = np.full((16, 16), 0.3, np.float32)
    heat[2:4, 10:14], heat[12, 1], heat[8, 8] = 3, 4, 0.9
    np.testing.assert_allclose(boxes_of(heat, 160, 320), [(20, 120, 40, 130), (200, 20, 280, 40)], atol=5)
    assert boxes_of(np.ones((4, 4), np.float32), 30, 50) == [(0, 0, 50, 30)]
    heat[::3, ::3] = 9
    assert len(boxes_of(heat, 160, 320)) == MOST_BOXES


def test_boxes_are_in_the_pixels_of_the_upright_image_as_it_was_given(folder):
    model, spotted = latentd.load(folder / "plates"), Image.open(folder / "spotted.png")
    exif, turned = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    spotted.rotate(90, expand=True).save(turned, "PNG", exif=exif)
    given = [folder / "good.png", b"damaged", spotted, turned.getvalue(), spotted.resize((320, 192))]
    result = model.score(given, boxes=True, on_bad_row="mark")
    assert result.boxes[:2] == [[], []] and result.heatmap is None
    np.testing.assert_allclose(np.array(result.boxes[2:])[:, 0] / [[1], [1], [2]], [SPOT] * 3, atol=6)
    assert model.score(np.asarray(spotted)[None], boxes=True).boxes == result[2:3].boxes
    assert result.to_pandas().boxes[2] == result.boxes[2]


def test_every_interface_gives_the_same_boxes(folder):
    files = [folder / "good.png", folder / "spotted.png"]
    wanted = latentd.load(folder / "plates").score(files, boxes=True).boxes
    named = [[box._asdict() for box in row] for row in wanted]
    texts = [base64.b64encode(file.read_bytes()).decode() for file in files]
    pixels = np.stack([Image.open(file) for file in files])
    tensor = {"name": "rows", "datatype": "UINT8", "shape": pixels.shape, "data": pixels.ravel().tolist()}
    with Server(folder / "plates") as server:
        assert server.client().score(files, boxes=True).boxes == wanted
        plain = http(f"{server.url}/v1/models/plates/score", {"rows": texts, "boxes": True})[1]
        tensors = http(f"{server.url}/v2/models/plates/infer", {"inputs": [tensor], "parameters": {"boxes": True}})[1]
    assert [row["boxes"] for row in json.loads(plain)["results"]] == named
    outputs = {output["name"]: output["data"] for output in json.loads(tensors)["outputs"]}
    assert list(map(json.loads, outputs["boxes"])) == named
    run("score", folder / "plates", *files, "--boxes", "--out", folder / "scores.csv")
    assert [list(map(tuple, json.loads(cell))) for cell in pd.read_csv(folder / "scores.csv").boxes] == wanted


def test_a_table_has_no_boxes(array_model):
    with pytest.raises(latentd.Unsupported, match="boxes are for images"):
        array_model.score(np.zeros((1, 10)), boxes=True)
