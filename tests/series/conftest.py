import pytest

import latentd
from latentd_training import train
from logs import DAY, MACHINES, TRAINED, fleet, plant


@pytest.fixture(scope="session")
def plant_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series") / "plant"
    train(plant(TRAINED), folder, epochs=3)
    return folder


@pytest.fixture(scope="session")
def plant_model(plant_folder):
    return latentd.load(plant_folder)


@pytest.fixture(scope="session")
def plant_state(plant_model):
    return plant_model.score(plant(TRAINED)).state


@pytest.fixture
def later():
    """What follows the training rows."""
    return plant(20 * DAY, TRAINED)


@pytest.fixture(scope="session")
def fleet_model():
    return train(fleet(MACHINES, 10 * DAY), group="machine", epochs=3)
