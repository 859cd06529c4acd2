import io
import ntpath
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import latentd
from latentd_files import parquet, stores
from latentd_files.blocks import ReadPlan
from latentd_files.objects import InBucket
from latentd_files.reading import read_blocks
from latentd_files.sources import Source
from support import Server, correlated


@pytest.mark.parametrize(("fetched", "most_reads"), [(2**27, 6), (2**23, 50)])
def test_parquet_in_an_object_store_is_fetched_in_few_requests(monkeypatch, fetched, most_reads):
    rows, content, reads = np.random.default_rng(0).random((10, 240_000)), io.BytesIO(), []
    pq.write_table(pa.table(dict(zip("abcdefghij", rows, strict=True))), content, 120_000, use_dictionary=False)

    class Counting(io.BytesIO):
        def read(self, size):
            reads.append(size)
            return super().read(size)

    monkeypatch.setattr(parquet, "_FETCHED_BYTES", fetched)
    monkeypatch.setattr(InBucket, "open", lambda self: Counting(content.getvalue()))
    blocks = list(read_blocks(Source("rows", "parquet", (InBucket("s3://bucket/rows.parquet"),)), ReadPlan()))
    assert (np.concatenate([block.rows.columns["j"] for block in blocks]) == rows[-1]).all()
    assert len(reads) <= most_reads


def test_a_model_is_served_through_another_containers_root(models, array_model, tmp_path):
    """As KServe links one from an oci:// image."""
    if sys.platform != "linux" or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    (inside := tmp_path / "inside").mkdir()
    steps = f"mount -t tmpfs none {inside}; cp -r {models}/array {inside}/good; cp -r {inside}/good {inside}/bad; "
    steps += f"ln -sf ../good/scorer.onnx {inside}/bad; echo; read _"
    with subprocess.Popen(["unshare", "-rm", "sh", "-ec", steps], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pod:
        assert pod.stdout.readline() and not list(inside.iterdir())
        (tmp_path / "models").symlink_to(f"/proc/{pod.pid}/root{inside}/good")
        with Server(f"mine={tmp_path}/models") as server:
            assert server.client("mine").score(correlated(1)).model_version == array_model.version
        with pytest.raises(latentd.InvalidInput, match="leads out"):
            latentd.load(f"/proc/{pod.pid}/root{inside}/bad")


def test_windows_paths_get_forward_slashes(monkeypatch):
    monkeypatch.setattr(stores, "os", SimpleNamespace(sep="\\", path=ntpath))
    monkeypatch.setattr(stores, "sys", SimpleNamespace(platform="win32"))
    folder = stores.Disk("C:\\models\\old\\..\\pumps\\")
    assert (folder / "model.json").resolved().path == f"{folder.resolved()}/model.json" == "C:/models/pumps/model.json"
    assert (folder.name, folder.resolved().parent.parent.path) == ("pumps", "C:/")
