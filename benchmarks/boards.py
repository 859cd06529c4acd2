"""Made-up photographs of an assembled part, whose pieces may be missing or swapped. No public set here has those.

The board is a commutator's surface, tinted green. It holds four screws and four CIFAR-10 pictures.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from common import DATA

_SIDE, _SHOWN = 300, 256
_SCREWS, _PIECES = [(55, 55), (245, 55), (55, 245), (245, 245)], [(110, 105), (190, 115), (115, 190), (195, 195)]
_COUNTS = {"train/good": 120, "test/good": 100, "test/missing": 24, "test/swapped": 16, "test/scratched": 16}


def _screw(generator: np.random.Generator) -> Image.Image:
    draw = ImageDraw.Draw(screw := Image.new("RGBA", (80, 80)))
    draw.ellipse((2, 2, 78, 78), (190, 190, 185), (60, 60, 60), 5)
    for slot in ((18, 40, 62, 40), (40, 18, 40, 62)):
        draw.line(slot, (40, 40, 40), 9)
    return screw.rotate(generator.uniform(0, 90), Image.Resampling.BICUBIC).resize((22, 22))


def _board(surface: Path, pieces: list[Image.Image], fault: str, generator: np.random.Generator) -> list[Image.Image]:
    """The photograph, and the mask of its fault."""
    grey = np.asarray(Image.open(surface).convert("L").crop((20, 20, 220, 220)).resize((_SIDE, _SIDE)), float)
    board = Image.fromarray((np.sqrt(grey / grey.mean())[..., None] * (40, 110, 70)).clip(0, 255).astype(np.uint8))
    marks = ImageDraw.Draw(mask := Image.new("L", board.size))
    items = [*pieces, *(_screw(generator) for _ in _SCREWS)]
    wrong = {"missing": generator.choice(8, 1), "swapped": generator.choice(4, 2, replace=False)}.get(fault, [])
    if fault == "swapped":
        items[wrong[0]], items[wrong[1]] = items[wrong[1]], items[wrong[0]]
    for index, (item, place) in enumerate(zip(items, _PIECES + _SCREWS, strict=True)):
        left, top = (place + generator.normal(0, 1, 2) - item.width / 2).round().astype(int).tolist()
        if index in wrong:
            marks.rectangle((left, top, left + item.width, top + item.width), 255)
        if not (fault == "missing" and index in wrong):
            board.paste(item, (left, top), item)
    if fault == "scratched":
        start = generator.integers(70, 230, 2)
        line = [*start, *(start + generator.choice([-1, 1], 2) * generator.integers(8, 20, 2))]
        ImageDraw.Draw(board).line(line, (170, 190, 170), 2)
        marks.line(line, 255, 4)
    angle, (right, down), edge = generator.normal(0, 2), generator.normal(0, 4, 2), (_SIDE - _SHOWN) // 2
    moved = (image.rotate(angle, Image.Resampling.BICUBIC, translate=(right, down)) for image in (board, mask))
    board, mask = (image.crop((edge, edge, edge + _SHOWN, edge + _SHOWN)) for image in moved)
    shot = np.asarray(board) * generator.uniform(0.85, 1.15) + generator.normal(0, 3, (_SHOWN, _SHOWN, 3))
    return [Image.fromarray(shot.clip(0, 255).astype(np.uint8)), mask]


def write_boards(folder: Path) -> Path:
    """In the layout of the real products."""
    generator, surfaces = np.random.default_rng(1), sorted((DATA / "commutators/train").glob("*/*.jpg"))
    pictures = sorted((DATA / "cifar10").rglob("*.jpg"))
    chosen = zip(generator.choice(len(pictures), 4), (44, 40, 36, 30), strict=True)
    pieces = [Image.open(pictures[index]).convert("RGBA").resize((side, side)) for index, side in chosen]
    for name, count in _COUNTS.items():
        fault = Path(name).name
        for index in range(count):
            shot, mask = _board(surfaces[generator.integers(len(surfaces))], pieces, fault, generator)
            for image, file in ((shot, f"{name}/{index}.jpg"), (mask, f"masks/{fault}/{index}.png")):
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                image.save(folder / file, quality=92)
    return folder
