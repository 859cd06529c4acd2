"""Plain HTTP bodies: records in and records out, with images as uploads or base64."""

from __future__ import annotations

import base64
from collections.abc import Hashable, Sequence
from typing import Any
from urllib.parse import parse_qsl

import msgspec
import numpy as np

from latentd.calls import Call, Operation
from latentd.errors import InvalidInput
from latentd.packing import from_records, pack
from latentd.results import Result
from latentd.rows import Images, Rows
from latentd.values import listing
from latentd_runtime.model import Model
from latentd_service.settings import MOST_CALL_ROWS
from latentd_service.transports.decoding import parse_json

_FORM_LIMITS = {"MAX_MEMORY_FILE_SIZE": float("inf"), "MAX_FIELDS": MOST_CALL_ROWS // 10}


def is_json(body: bytes) -> bool:
    """By its content, because curl calls every body a form unless it is told otherwise."""
    return body[:64].lstrip()[:1] in (b"{", b"[", b"")


class Request:
    def __init__(self, operation: Operation, body: bytes, content_type: str, query: bytes) -> None:
        self.operation, argument = operation, operation.rows_argument
        self.options: dict[str, Any] = dict(parse_qsl(query.decode(errors="replace"))) if query else {}
        if is_json(body):
            parsed = parse_json(body or b"{}", Any)
            self.options.update(parsed if isinstance(parsed, dict) else {argument: parsed})
        elif content_type.startswith("multipart/form-data"):
            self.options.update(_form(body, content_type, argument))
        elif content_type.startswith(("text/", "application/json")):
            raise InvalidInput(f'the body must be JSON, as in {{"{argument}": […]}}, or an image file')
        else:
            self.options[argument] = Images([body])
        self.rows = self.options.pop(argument, None)
        for name, value in self.options.items():
            if name not in operation.parameters:
                fields = listing([argument, *operation.parameters])
                raise InvalidInput(f"{operation.name} takes only the fields {fields}; put the input under {argument!r}")
            self.options[name] = _converted(name, value, operation.parameters[name])

    def key(self) -> Hashable:
        """Equal for requests whose records can be read as one call. None for any other."""
        rows = self.rows
        if not (self.operation.row_wise and type(rows) is list and rows and type(rows[0]) is dict):
            return None
        if type(self.options.get("label")) is list:
            return None
        return self.operation, len(rows), tuple(rows[0]), tuple(self.options.items())


def _converted(name: str, value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, (kind | list[kind] if name == "label" else kind) | None, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{name} is wrong: {error}") from None


def _form(body: bytes, content_type: str, argument: str) -> dict[str, Any]:
    """Every file is a row, whatever its field is called."""
    from python_multipart import create_form_parser

    fields: dict[str, Any] = {}
    files: list[bytes] = []

    def on_field(field: Any) -> None:
        fields[field.field_name.decode()] = (field.value or b"").decode()

    def on_file(file: Any) -> None:
        files.append(file.file_object.getvalue())

    try:
        parser = create_form_parser({"Content-Type": content_type.encode("latin-1")}, on_field, on_file, _FORM_LIMITS)
        parser.write(body)
        parser.finalize()
    except ValueError:
        raise InvalidInput(f"the body is not a valid form of up to {_FORM_LIMITS['MAX_FIELDS']:,} parts") from None
    if not body.rstrip().endswith(b"--"):  # the parser takes the parts before a break for all of them
        raise InvalidInput("the form is cut short")
    return {**fields, argument: Images(files)} if files else fields


def read(requests: Sequence[Request], model: Model) -> Call[Any]:
    """One call with the rows of all these requests, whose keys are equal."""
    first = requests[0]
    argument, options = (
        first.operation.rows_argument,
        {name: value for name, value in first.options.items() if value is not None},
    )
    if first.rows is not None:
        options[argument] = _rows_of(
            first.rows if len(requests) == 1 else [row for each in requests for row in each.rows]
        )
    elif argument != "like":
        raise InvalidInput(f"the body lacks {argument!r}; /openapi.json shows what this model takes")
    return first.operation.build(**options)


def _rows_of(given: Any) -> Rows:
    """Text is an image's content. It must never reach `pack`, which would take it for a file's name."""
    if type(given) is dict and not all(type(cells) is list for cells in given.values()):
        return from_records([given])
    given = [given] if type(given) is str else given
    if type(given) is list and given and type(given[0]) is str:
        return Images([_image_of(text, row) for row, text in enumerate(given)])
    return pack(given)


def _image_of(text: Any, row: int) -> bytes:
    try:
        return base64.b64decode("".join(text.rpartition(";base64,")[2].split()), validate=True)
    except (ValueError, AttributeError):
        raise InvalidInput("a row must be a record, a list of numbers, or an image file in base64", row) from None


def write(requests: Sequence[Request], model: Model, result: Result) -> list[bytes]:
    records = requests[0].operation.records
    assert records is not None
    answer = {"model_version": model.version, **records(result)}
    results, each = answer["results"], len(answer["results"]) // len(requests)
    return [_ENCODER.encode({**answer, "results": results[at * each : (at + 1) * each]}) for at in range(len(requests))]


def _array_as_json(array: Any) -> Any:
    """An 8-bit image goes as a PNG file, which msgspec writes in base64."""
    if array.dtype != np.uint8:
        return array.tolist()
    from PIL import Image

    from latentd_files.pictures import png

    return png(Image.fromarray(array))


_ENCODER = msgspec.json.Encoder(enc_hook=_array_as_json)
