"""What a model's images look like. The graphs take their pixels as they are."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from msgspec import Struct

from latentd_runtime.inputs import Size, Summary


class ImageSchema(Struct, tag="image", tag_field="kind"):
    height: Size
    width: Size
    channels: Literal[1, 3]
    dtype: Literal["uint8", "float32"] = "uint8"
    resizes: bool = False  # arrays of another size; encoded images are always resized
    levels: tuple[int, int] | None = None  # the 16-bit values that are black and white, if not 0 and 65535

    @property
    def shape(self) -> list[int]:
        return [self.height, self.width] if self.channels == 1 else [self.height, self.width, 3]

    @property
    def text_columns(self) -> list[str]:
        return []

    def example_row(self) -> object:
        """A path stands for a file to upload."""
        return Path("image.png") if self.dtype == "uint8" else None

    def summary(self) -> Summary:
        colours = "grey" if self.channels == 1 else "colour"
        levels = "; 16-bit ones run from {} to {}".format(*self.levels) if self.levels else ""
        return Summary(f"Input: {self.height}x{self.width} {colours} images, as {self.dtype}{levels}", [])
