import hashlib
import json
import shutil
from pathlib import Path

import onnx
import pytest

import latentd
from latentd_runtime.folder import read_folder, write_folder


@pytest.fixture
def copy(models, tmp_path):
    return shutil.copytree(models / "array", tmp_path / "copy")


def edit_manifest(folder, **changes):
    (folder / "model.json").write_text(json.dumps({**json.loads((folder / "model.json").read_text()), **changes}))


def test_the_version_follows_the_content_and_not_the_name_or_history(copy, array_model):
    shutil.rmtree(copy / "history")
    assert (latentd.load(copy).name, latentd.load(copy).version) == ("copy", array_model.version)
    edit_manifest(copy, batch_rows=3)
    assert latentd.load(copy).version != array_model.version


@pytest.mark.parametrize(
    ("damage", "error", "words"),
    [
        (lambda folder: (folder / "scorer.onnx").write_bytes(b"x"), latentd.InvalidInput, "checksum"),
        (lambda folder: (folder / "decoder.onnx").unlink(), latentd.InvalidInput, "missing"),
        (lambda folder: (folder / "model.json").write_text("{"), latentd.InvalidInput, "not a valid"),
        (lambda folder: (folder / "model.json").unlink(), latentd.ModelNotFound, "model.json"),
        (lambda folder: edit_manifest(folder, format=99), latentd.Unsupported, "upgrade"),
        (lambda folder: edit_manifest(folder, files={"../other": "0"}), latentd.InvalidInput, "not a valid"),
        (
            lambda folder: (
                (folder / "scorer.onnx").rename(folder.parent / "x") and (folder / "scorer.onnx").symlink_to("../x")
            ),
            latentd.InvalidInput,
            "leads out",
        ),
    ],
)
def test_a_damaged_folder_is_refused(copy, damage, error, words):
    damage(copy)
    with pytest.raises(error, match=words):
        latentd.load(copy)


def test_a_graph_cannot_read_its_weights_from_another_file(copy, monkeypatch):
    monkeypatch.chdir(copy)
    onnx.save(onnx.load("scorer.onnx"), "scorer.onnx", save_as_external_data=True, location="weights")
    edit_manifest(copy, files={"scorer.onnx": hashlib.sha256(Path("scorer.onnx").read_bytes()).hexdigest()})
    with pytest.raises(latentd.InvalidInput, match="can't be loaded"):
        latentd.load(copy).graphs.session("scorer.onnx")


def test_only_a_model_is_replaced_and_only_when_asked(copy, models):
    other = read_folder(models / "pumps")
    with pytest.raises(latentd.InvalidInput, match="--overwrite"):
        write_folder(copy, other, {}, overwrite=False)
    write_folder(copy, other, {}, overwrite=True)
    assert latentd.load(copy).version == other.version
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(latentd.InvalidInput, match="did not write"):
        write_folder(copy, other, {}, overwrite=True)


def test_a_failed_write_leaves_the_old_model_and_nothing_else(copy, models, array_model):
    with pytest.raises(TypeError):
        write_folder(copy, read_folder(models / "pumps"), {"first": b"fine", "second": None}, overwrite=True)
    assert latentd.load(copy).version == array_model.version and list(copy.parent.iterdir()) == [copy]
