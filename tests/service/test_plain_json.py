"""The plain routes, called as a newcomer calls them."""

import base64
import io
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from support import Server, correlated, http, program, pumps, run

FRAME = pd.DataFrame(pumps(200, seed=1))
RECORDS = json.loads(FRAME.to_json(orient="records"))


@pytest.fixture(scope="module")
def description(server):
    return json.loads(http(f"{server.url}/openapi.json")[1])


@pytest.fixture
def post(server, description):
    """Each answer must be what /openapi.json says of it."""

    def call(route, body, status=200, headers=None):
        got, text = http(
            f"{server.url}/v1/models/{route}", json.dumps(body).encode() if type(body) is not bytes else body, headers
        )
        assert got == status, text
        described = description["paths"][f"/v1/models/{route.partition('?')[0]}"]["post"]["responses"]
        jsonschema.validate(
            json.loads(text), described.get(str(got), described["4XX"])["content"]["application/json"]["schema"]
        )
        return json.loads(text)

    return call


def scores_of(answer):
    return [result["score"] for result in answer["results"]]


def png_of(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def test_records_come_back_as_records_with_causes(post, table_model, description):
    wanted, answer = table_model.score(FRAME, explain=2), post("pumps/score", {"rows": RECORDS, "explain": 2})
    np.testing.assert_allclose(scores_of(answer), wanted.score, rtol=1e-5)
    assert answer["model_version"] == table_model.version
    assert answer["results"][5]["causes"] == [cause.as_json() for cause in wanted.causes[5]]
    columns = {name: [RECORDS[0][name]] for name in RECORDS[0]}
    for body in (RECORDS[:1], {"rows": RECORDS[0]}, {"rows": columns, "explain": None}):
        assert scores_of(post("pumps/score", body)) == pytest.approx(wanted.score[:1], rel=1e-5)
    marked = post("pumps/score?on_bad_row=mark", [{**RECORDS[0], "flow": "fast"}])["results"][0]
    assert marked["score"] is None and "flow" in marked["error"]
    request = description["paths"]["/v1/models/pumps/score"]["post"]["requestBody"]["content"]["application/json"]
    assert request["schema"]["properties"]["rows"]["items"]["required"] == table_model.info().columns


def test_every_method_has_a_route(post, table_model, array_model):
    codes = [result["mean"] for result in post("pumps/encode", RECORDS[:3])["results"]]
    wanted = pd.DataFrame(table_model.reconstruct(FRAME[:3]))
    for answer in (post("pumps/decode", {"latent": codes}), post("pumps/reconstruct", RECORDS[:3])):
        pd.testing.assert_frame_equal(pd.DataFrame(answer["results"]), wanted, rtol=1e-4)
    assert len(post("pumps/interpolate", {"rows": RECORDS[:2], "steps": 4})["results"]) == 4
    drawn = post("array/sample", {"count": 2, "seed": 7})
    np.testing.assert_allclose(drawn["results"], array_model.sample(2, seed=7).rows, rtol=1e-5)
    assert drawn["seed"] == 7 and len(post("pumps/sample", b"")["results"]) == 1
    rows = correlated(3)
    np.testing.assert_allclose(scores_of(post("array/score", rows.tolist())), array_model.score(rows).score, rtol=1e-5)


def test_images_go_as_uploads_base64_or_pixels_and_never_as_paths(post, server, image_model, images, tmp_path):
    files, wanted = [png_of(pixels) for pixels in images[:2]], image_model.score(images[:2], heatmap=True)
    texts = [base64.b64encode(files[0]).decode(), "data:image/png;base64," + base64.b64encode(files[1]).decode()]
    for rows in (texts, images[:2].tolist()):
        np.testing.assert_allclose(scores_of(post("digits/score", {"rows": rows})), wanted.score, rtol=1e-5)
    heat = post("digits/score?heatmap=true", files[0])["results"][0]["heatmap"]
    np.testing.assert_allclose(heat, wanted.heatmap[0], rtol=1e-4, atol=1e-6)
    for name, file in zip("ab", files, strict=True):
        (tmp_path / name).write_bytes(file)
    form = ["-F", f"rows=@{tmp_path}/a", "-F", f"image=@{tmp_path}/b", "-F", "false_alarm_rate=0.999"]
    answer = json.loads(subprocess.check_output([program("curl"), "-s", f"{server.url}/v1/models/digits/score", *form]))
    assert scores_of(answer) == pytest.approx(wanted.score, rel=1e-5) and answer["results"][0]["anomaly"]
    for rows in ([str(tmp_path / "a")], str(tmp_path / "a")):
        post("digits/score", {"rows": rows}, 400)
    drawn = post("digits/sample", {"count": 2, "seed": 1, "label": [3, 4]})["results"]
    pixels = [np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))) for text in drawn]
    np.testing.assert_array_equal(pixels, image_model.sample(2, seed=1, label=[3, 4]).rows)


def test_concurrent_requests_each_get_their_own_answer(server, table_model):
    records = [*RECORDS[:50], {**RECORDS[0], "flow": "fast"}, *RECORDS[50:]]
    with ThreadPoolExecutor(32) as threads:
        answers = list(threads.map(lambda row: http(f"{server.url}/v1/models/pumps/score", {"rows": [row]}), records))
    assert answers.pop(50)[0] == 400
    scores = [scores_of(json.loads(text))[0] for _, text in answers]
    np.testing.assert_allclose(scores, table_model.score(FRAME).score, rtol=1e-5)


def test_mistakes_are_pointed_to_the_right_call(post, server):
    assert json.loads(http(server.url)[1])["models"]["pumps"] == "/v1/models/pumps/score"
    for path, body, status in (
        ("/score", {}, 404),
        ("/v1/models/pumps/predict", {}, 404),
        ("/v1/models/pumps/score", None, 405),
    ):
        answer = http(server.url + path, body)
        assert answer[0] == status and b"/v1/models/NAME/score" in answer[1]
    assert b"'pumps'" in http(f"{server.url}/v1/models/pump/score", {"rows": []})[1]
    assert "under 'rows'" in post("pumps/score", RECORDS[0], 400)["error"]
    assert "must be JSON" in post("pumps/score", b"a,b\n1,2", 400, {"Content-Type": "text/csv"})["error"]
    assert (
        "cut short"
        in post("digits/score", b"--x\r\n", 400, {"Content-Type": "multipart/form-data; boundary=x"})["error"]
    )


def test_the_routes_need_the_token(models, tmp_path):
    (tmp_path / "tokens").write_text("secret\n")
    with Server(models / "pumps", f"--token-file={tmp_path}/tokens") as guarded:
        for path, body in (("/", None), ("/openapi.json", None), ("/v1/models/pumps/score", {"rows": RECORDS[:1]})):
            assert http(guarded.url + path, body)[0] == 401
            assert http(guarded.url + path, body, {"Authorization": "Bearer secret"})[0] == 200


@pytest.mark.parametrize("name", ["pumps", "array", "digits"])
def test_the_curl_line_that_inspect_prints_works(server, models, images, tmp_path, name):
    (tmp_path / "image.png").write_bytes(png_of(images[0]))
    line = next(line for line in run("inspect", models / name).stdout.splitlines() if line.startswith("  curl"))
    arguments = shlex.split(line.replace("localhost:8080", server.url))[1:]
    assert len(scores_of(json.loads(subprocess.check_output([program("curl"), "-s", *arguments], cwd=tmp_path)))) == 1


def test_schemathesis_finds_no_server_error(server, tmp_path):
    options = [
        "--checks=not_a_server_error,response_schema_conformance",
        "--phases=fuzzing",
        "--max-examples=15",
        "--seed=0",
    ]
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{server.url}/openapi.json",
        *options,
        "--suppress-health-check=all",
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0 and "Tested: 20" in done.stdout, done.stdout
