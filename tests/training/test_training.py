import numpy as np
import pytest
import torch

import latentd
from latentd_training import checkpoints, loop, train
from support import Server, correlated, shared


def test_the_same_seed_gives_the_same_model_and_leaves_torch_as_it_was(images):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    for rows in (correlated(300), images[:200]):
        first, again, other = (train(rows, seed=seed, epochs=3).version for seed in (1, 1, 2))
        assert first == again != other
    assert (torch.get_rng_state() == state).all() and torch.get_num_threads() == threads


def test_a_loss_that_is_not_finite_saves_nothing(tmp_path):
    with pytest.raises(latentd.InvalidInput, match="finite"):
        train(correlated(300), tmp_path / "model", learning_rate=1e20)
    assert not list(tmp_path.iterdir())


def test_training_stops_early_once_it_overfits():
    noise = np.random.default_rng(0).integers(0, 256, (300, 8, 8), np.uint8)
    assert train(noise, arch="mlp", beta=0.1, epochs=1000).manifest.training["epochs"] < 700


def test_an_interrupted_run_resumes_to_the_same_model(images, tmp_path, monkeypatch):
    wanted, validate = train(images[:300], epochs=24).version, loop.Trainer._validate
    steps = []

    def interrupting(trainer, check):
        steps.append(trainer.step)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return validate(trainer, check)

    monkeypatch.setattr(checkpoints, "_INTERVAL", 0)
    monkeypatch.setattr(loop.Trainer, "_validate", interrupting)
    with pytest.raises(KeyboardInterrupt):
        train(images[:300], tmp_path / "model", epochs=24)
    assert not (tmp_path / "model").exists()
    with pytest.raises(latentd.InvalidInput, match="other data or settings"):
        train(images[:301], tmp_path / "model", epochs=24, resume=True)
    with pytest.raises(latentd.InvalidInput, match="other data or settings"):
        train(images[:300], tmp_path / "model", labels=np.zeros(300), epochs=24, resume=True)
    assert train(images[:300], tmp_path / "model", epochs=24, resume=True).version == wanted
    assert steps[6] > steps[0] and [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((13, 21), {}),
        ((10, 7, 3), {}),
        ((10, 7, 3), {"arch": "mlp", "hidden": "32,16"}),
        ((8, 8), {"plain": True, "latent": 1}),
        ((8, 8), {"likelihood": "bernoulli", "score": "elbo"}),
        ((8, 8), {"score": "reconstruction", "hidden": [4, 8]}),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_images_of_any_size_train_score_and_draw(shape, settings, dtype):
    random = np.random.default_rng(0)
    rows = (
        random.integers(0, 60, (120, *shape)) + np.linspace(0, 190, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    ).astype(dtype)
    model = train(rows, epochs=30, **settings)
    result = model.score(np.concatenate([rows[:50], rows[:1, ::-1]]), heatmap=True)
    assert result.score.argmax() == 50 and result.heatmap.shape == (51, *shape[:2])
    for drawn in (
        model.sample(3, seed=0).rows,
        model.reconstruct(rows[:3]),
        model.sample(3, seed=0, like=rows[:2]).rows,
    ):
        assert (drawn.shape, drawn.dtype) == ((3, *shape), dtype) and np.abs(drawn.astype(float) - rows[:3]).mean() < 40


@pytest.mark.parametrize(
    "settings", [{"score": "elbo"}, {"score": "reconstruction"}, {"plain": True}, {"likelihood": "bernoulli"}]
)
def test_every_score_and_likelihood_detects_in_a_table(settings):
    rows = 1 / (1 + np.exp(-2 * correlated(1000)))
    model, odd = train(rows, epochs=60, **settings), np.arange(10.0)[None] % 2
    assert model.score(odd, explain=1).anomaly[0] and model.score(rows).anomaly.mean() < 0.03
    if settings.get("score") == "reconstruction":
        assert model.score(odd).score == model.score(odd).reconstruction_error


def test_labels_in_memory_pick_the_normal_rows_and_the_classes(images):
    model = train(images[:300], labels=np.arange(300) % 3, normal=[0, 1], epochs=1)
    assert model.info().labels == ["0", "1"] and model.manifest.training["rows_read"] == 200


def test_a_larger_beta_says_less_in_each_code(images):
    spreads = [
        np.exp(train(images[:500], beta=beta, epochs=20).encode(images).log_variance).mean() for beta in (0.1, 20)
    ]
    assert spreads[0] < 0.5 * spreads[1]


def test_options_win_over_a_config_file(tmp_path):
    (tmp_path / "config.toml").write_text("latent = 3\nfalse-alarm-rate = 0.05\nhidden = [8]\nepochs = 1\n")
    info = train(correlated(100), config=tmp_path / "config.toml", latent=2).info()
    assert (info.latent_size, info.false_alarm_rate) == (2, 0.05)


@pytest.mark.parametrize(
    ("rows", "settings", "words"),
    [
        (correlated(100), {"latnet": 2}, "did you mean 'latent'"),
        (correlated(100), {"hidden": "wide"}, "--hidden"),
        (correlated(100), {"categorical": 0, "numeric": 0}, "both"),
        (correlated(100), {"arch": "conv"}, "for images"),
        (correlated(100), {"conditional": True}, "two labels"),
        (correlated(100), {"likelihood": "bernoulli"}, "0 to 1"),
        (correlated(100), {"false_alarm_rate": 1}, "below 1"),
        (np.zeros((20, 0)), {}, "no columns"),
        (correlated(5), {}, "at least 12"),
        (correlated(100) * np.inf, {}, "infinity"),
        (np.zeros((20, 3, 8, 8), np.uint8), {}, "channels last"),
    ],
)
def test_wrong_settings_and_data_are_refused(rows, settings, words):
    with pytest.raises(latentd.InvalidInput, match=words):
        train(rows, **settings)


def test_tensorboard_gets_the_run_and_does_not_change_it(images, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert train(images[:200], epochs=2, tensorboard=tmp_path).version == train(images[:200], epochs=2).version
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()
    assert tags["graph"] and tags["images"]
    for part in ("training", "validation"):
        scalars = EventAccumulator(str(tmp_path / part)).Reload().Tags()["scalars"]
        assert set(scalars) == {"loss/total", "loss/reconstruction", "loss/kl"}
    assert {tag.split("/")[0] for tag in tags["histograms"]} == {"weights", "gradients", "activations"}


def test_tensorboard_inside_the_model_folder_is_refused_before_training(tmp_path):
    with pytest.raises(latentd.InvalidInput, match="--tensorboard"):
        train(correlated(100), tmp_path / "model", tensorboard=tmp_path / "model" / "logs", epochs=1)
    assert not list(tmp_path.iterdir())


def test_a_named_data_set_is_downloaded_once(monkeypatch):
    import functools
    import http.server
    import threading
    from pathlib import Path

    from torchvision.datasets import FashionMNIST

    from latentd_training.named_data import find_data
    from support import absent

    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.exists():
        absent("Debian's dataset-fashion-mnist is not installed")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    ) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        monkeypatch.setattr(FashionMNIST, "mirrors", [f"http://127.0.0.1:{mirror.server_port}/"])
        monkeypatch.setattr(FashionMNIST, "resources", [(name, None) for name, _ in FashionMNIST.resources])
        first = find_data(["fashion-mnist"])
        mirror.shutdown()
    assert first == find_data(["fashion-mnist"]) and first[0].file.stamp().size == 16 + 60_000 * 784


def test_mnist_scores_agree_in_process_over_grpc_alone_and_in_any_batch(tmp_path):
    from support import read_rows

    file = shared("mnist/t10k-images-idx3-ubyte.gz")
    model, rows = (
        train(file, tmp_path / "mnist", arch="mlp", hidden=400, latent=20, score="reconstruction", epochs=2),
        read_rows(file),
    )
    wanted = model.score(rows).score
    with Server(tmp_path / "mnist") as server, server.client() as client:
        np.testing.assert_allclose(client.score(rows).score, wanted, rtol=1e-5)
        for scorer, size in ((model, 1), (client, 1), (client, 37)):
            apart = np.concatenate([scorer.score(rows[start : start + size]).score for start in range(0, 185, size)])
            np.testing.assert_allclose(apart, wanted[:185], rtol=1e-5)
