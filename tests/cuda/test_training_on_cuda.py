"""Training with the real PyTorch on the stand-in for CUDA."""

import pytest

import latentd
from stand_in_torch import chosen_device, resumed_on_cuda, trained_in_little_memory, trained_on_cuda


def loss_on_the_cpu(folder):
    return latentd.load(folder, device="cpu").manifest.training["validation_loss"]


def test_every_kind_trains_with_no_device_error(kind, inside, trained, tmp_path):
    facts, launches = inside(trained_on_cuda, kind, tmp_path / "model", {})
    assert launches > 100
    assert facts["validation_loss"] == pytest.approx(loss_on_the_cpu(trained(kind)), rel=0.05)


@pytest.mark.parametrize("kind", ["table", "conv"])
def test_a_run_resumes_and_feeds_tensorboard(kind, inside, tmp_path):
    taken, whole = inside(resumed_on_cuda, kind, tmp_path / "model")
    assert 0 < taken < whole and list((tmp_path / "events").iterdir())


@pytest.mark.parametrize("kind", ["table", "resnet-features"])
def test_a_run_that_outgrows_the_gpu_is_refused_or_starts_again_on_the_cpu(kind, inside, trained):
    with pytest.raises(latentd.Unsupported, match="the GPU is out of memory"):
        inside(trained_in_little_memory, kind, "cuda")
    facts = inside(trained_in_little_memory, kind, "auto")
    assert facts["validation_loss"] == pytest.approx(loss_on_the_cpu(trained(kind)), rel=1e-3)


def assert_refused_or_explained(inside, cause):
    refusal, _ = inside(chosen_device, "cuda")
    assert cause in refusal and "\n" not in refusal
    assert inside(chosen_device, "auto") == ("cpu", [f"training runs on the CPU. {refusal}"])


def test_a_device_that_computes_nonsense_trains_nothing(inside):
    assert_refused_or_explained(inside, "results differ from the CPU's")


@pytest.mark.parametrize(
    ("variable", "cause"), [("NO_IMAGE", "PyTorch has no kernel image"), ("OLD_DRIVER", "driver is too old")]
)
def test_an_unfit_device_is_named(new_process, variable, cause):
    with new_process(**{f"NULL_CUDA_{variable}": "1"}) as inside:
        assert_refused_or_explained(inside, cause)
