"""Arrays and encoded images to the pixels that a model's graphs take."""

from __future__ import annotations

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array, Images, Rows
from latentd_runtime.inputs import Tensorised, batch_shape, describe, rows_where
from latentd_runtime.kinds.image.schema import ImageSchema


class ImageCodec:
    def __init__(self, schema: ImageSchema) -> None:
        self.schema = schema
        self._shape = tuple(schema.shape)
        self._dtype = np.dtype(schema.dtype)

    def read(self, rows: Rows, mark_bad_rows: bool = False) -> Tensorised:
        if isinstance(rows, np.ndarray) and rows.shape[1:] == self._shape and rows.dtype == np.uint8 == self._dtype:
            return Tensorised(rows, {})
        if not len(rows):
            return Tensorised(np.empty((0, *self._shape), self._dtype), {})
        if isinstance(rows, Images) and self._dtype == np.uint8:
            return self._read_files(rows, mark_bad_rows)
        if isinstance(rows, np.ndarray) and rows.dtype == np.uint16 and self.schema.levels:
            from latentd_files.images import narrowed

            rows = narrowed(rows, self.schema.levels)
        # Floats for a uint8 model, or the reverse, are nearly always on another scale.
        if not isinstance(rows, np.ndarray) or (
            rows.dtype.kind not in "iu" if self._dtype == np.uint8 else rows.dtype == np.uint8
        ):
            raise self._unexpected(rows)
        return self._read_array(rows, mark_bad_rows)

    def write(self, tensor: Array) -> Array:
        return tensor

    def _read_array(self, rows: Array, mark_bad_rows: bool) -> Tensorised:
        array = rows[..., 0] if rows.ndim == 4 and rows.shape[3] == 1 else rows
        is_image = (array.ndim == 3 or (array.ndim == 4 and array.shape[3] == 3)) and array.size
        if array.shape[1:] != self._shape and not (self.schema.resizes and is_image):
            raise self._unexpected(rows)
        with np.errstate(over="ignore"):
            pixels = array.astype(self._dtype)
        if self._dtype == np.uint8:
            bad, problem = pixels != array, "pixels must be from 0 to 255"
        else:
            bad, problem = ~np.isfinite(pixels), "pixels must be finite"
        errors = {row: InvalidInput(problem, row) for row in rows_where(bad, mark_bad_rows)}
        pixels[bad] = 0
        if pixels.shape[1:] != self._shape:
            from latentd_files.images import fit_array

            pixels = np.stack([fit_array(image, self._shape) for image in pixels])
        return Tensorised(pixels, errors)

    def _read_files(self, images: Images, mark_bad_rows: bool) -> Tensorised:
        from latentd_files.images import decode_image

        pixels, errors = np.zeros((len(images), *self._shape), np.uint8), {}
        for row, file in enumerate(images.files):
            try:
                pixels[row] = decode_image(file, self._shape, self.schema.levels)
            except InvalidInput as error:
                errors[row] = InvalidInput(error.problem, row, source=images.names[row] if images.names else None)
                if not mark_bad_rows:
                    break
        return Tensorised(pixels, errors)

    def _unexpected(self, rows: Rows) -> InvalidInput:
        wanted = f"{self.schema.dtype} images {batch_shape(self.schema.shape)}"
        if self._dtype == np.uint8:
            wanted += " with pixels from 0 to 255, or image files"
        return InvalidInput(f"expected {wanted}, got {describe(rows)}")
