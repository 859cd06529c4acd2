import numpy as np
import pytest

import latentd
from latentd import operations
from latentd_runtime.sessions import PaddedSession, require_cuda
from support import pumps


def has_cuda():
    try:
        require_cuda()
    except latentd.Unsupported:
        return False
    return True


@pytest.mark.parametrize("count", [1, 5, 64, 70, 150])
def test_padded_and_bound_batches_give_the_plain_results(table_model, image_model, images, count):
    """The GPU's path, run on the CPU."""
    calls = [
        (table_model, operations.score(pumps(count), explain=1)),
        (table_model, operations.sample(count, seed=0)),
        (image_model, operations.encode(images[:count])),
    ]
    for model, call in calls:
        work = model.prepare(call)
        padded = PaddedSession(model.files.graphs[work.stage.file], 2, "cpu")
        first = padded.run(work.stage.outputs, work.inputs)
        padded.run(work.stage.outputs, [array[::-1] for array in work.inputs])  # must not change `first`
        for got, wanted in zip(
            first, model.graphs.session(work.stage.file).run(work.stage.outputs, work.inputs), strict=True
        ):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_cuda_runs_or_refuses_and_auto_says_which(models):
    if has_cuda():
        assert latentd.load(models / "array").graphs.choice == "CUDA"
        return
    assert "CPU" in latentd.load(models / "array").graphs.choice
    with pytest.raises(latentd.Unsupported, match="CUDA"):
        latentd.load(models / "array", device="cuda")


@pytest.mark.skipif(not has_cuda(), reason="there is no GPU")
def test_cuda_scores_like_the_cpu(models, images):
    on_gpu, on_cpu = (latentd.load(models / "digits", device=device).score(images).score for device in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-4)
