"""Pieces that are missing or misplaced, in made-up patch features."""

import pytest
import torch

from latentd_training.kinds.photographs.arrangement import Arrangement

GRID = (7, 9)
PIECES = 2 * torch.randn(2, 48, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)


def parts(count, places=((0, 0), (4, 5))):
    features = 0.3 * torch.randn(count, *GRID, 48)
    for piece, (row, column) in zip(PIECES, places, strict=False):
        features[:, row, column] += piece
    return features.flatten(1, 2)


def hot_places(arrangement, images):
    return {divmod(place, GRID[1]) for place in (arrangement(images) > 1).nonzero()[:, 1].tolist()}


@pytest.mark.parametrize("count", [10, 60])
def test_heat_lies_where_a_piece_should_be_and_a_small_shift_gets_none(count):
    arrangement = Arrangement(parts(count), GRID)
    assert hot_places(arrangement, parts(100)) == hot_places(arrangement, parts(20, [(1, 1), (3, 5)])) == set()
    assert hot_places(arrangement, parts(5, [(0, 0)])) == {(4, 5)}
    assert hot_places(arrangement, parts(5, [(4, 5), (0, 0)])) == {(0, 0), (4, 5)}


def test_a_piece_that_good_parts_often_lack_is_optional_and_one_that_few_lack_is_not():
    often, rarely = (Arrangement(torch.cat([parts(60 - n), parts(n, [(0, 0)])]), GRID) for n in (15, 3))
    assert hot_places(often, parts(20, [(0, 0)])) == set() and hot_places(rarely, parts(5, [(0, 0)])) == {(4, 5)}


def test_a_rejected_alarm_excuses_its_own_place_alone():
    arrangement = Arrangement(parts(60), GRID)
    arrangement.allow(parts(1, [(0, 0)]))
    assert hot_places(arrangement, parts(20, [(0, 0)])) == set() and hot_places(arrangement, parts(5, [])) == {(0, 0)}


def test_a_texture_gets_no_heat():
    assert hot_places(Arrangement(parts(30, []), GRID), parts(200, [])) == set()
