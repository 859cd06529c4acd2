"""The one place that tells the kinds apart."""

from __future__ import annotations

from latentd.errors import InvalidInput
from latentd_runtime.kinds.image.schema import ImageSchema
from latentd_training.data.given import Given
from latentd_training.kinds import images
from latentd_training.kinds.base import Kind
from latentd_training.kinds.photographs.kind import PhotographKind
from latentd_training.kinds.pixels.kind import PixelKind
from latentd_training.kinds.series.kind import read_table


def read_as_its_kind(given: Given) -> Kind:
    earlier = given.earlier
    with given.first.placing_errors():
        has_images = images.holds_images(given.first.rows)
        if earlier and has_images != isinstance(earlier.schema, ImageSchema):
            raise InvalidInput(
                f"the earlier model was trained on {'a table' if has_images else 'images'}, and this is not that"
            )
    if not has_images:
        table = read_table(given)
        table.warn_of_left_out()
        return table
    if given.settings.group or given.settings.time not in ("auto", "none"):
        raise InvalidInput("--time and --group are for tables, and these are images")
    if given.settings.range:
        raise InvalidInput("--range is for tables, and these are images")
    found = images.survey((block for block in given.blocks() if len(block.rows)), given.settings.skips_bad_rows)
    arch = images.choose_arch(found, given.settings, earlier.training["arch"] if earlier else None)
    return PhotographKind(given, found) if arch == "features" else PixelKind(given, found, arch)
