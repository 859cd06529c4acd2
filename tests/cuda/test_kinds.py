"""Every kind of model, on the real PyTorch and the real onnxruntime-gpu, with the stand-in for CUDA beneath them."""

from gpu_check import images
from latentd_training import train
from stand_in import footprint, operators_off_cuda


def test_every_graph_runs_wholly_on_cuda(kind, trained, inside):
    graphs = [file.name for file in trained(kind).glob("*.onnx")]
    assert len(graphs) >= 2
    assert inside(operators_off_cuda, trained(kind)) == {name: set() for name in graphs}


def test_it_opens_only_what_it_uses_and_never_waits_for_the_whole_device(kind, trained, inside):
    facts, graphs = inside(footprint, trained(kind)), len(list(trained(kind).glob("*.onnx")))
    assert facts["sessions when loaded"] == 1 and facts["sessions when dropped"] == 0
    assert facts["sessions"] <= 2 * graphs + 1
    assert facts["launches"] > 0 and facts["device syncs"] == 0


def test_an_mlp_for_mnist_takes_under_420_mib(new_process, tmp_path):
    train(images(200, 28, 28), tmp_path / "mlp", device="cpu", arch="mlp", hidden=[400], latent=20, epochs=1)
    with new_process() as inside:  # its own, since the peak is the process's
        assert 4096 * 784 * 4 / 2**20 < inside(footprint, tmp_path / "mlp")["peak MiB"] < 420
