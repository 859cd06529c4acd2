"""The one table between our errors and gRPC's status codes."""

from __future__ import annotations

from enum import IntEnum

from latentd import errors
from latentd.wire import latent_service_pb2 as pb


class StatusCode(IntEnum):
    """Those that we use."""

    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


CODES: dict[type[errors.Error], StatusCode] = {
    errors.InvalidInput: StatusCode.INVALID_ARGUMENT,
    errors.Unsupported: StatusCode.UNIMPLEMENTED,
    errors.ModelNotFound: StatusCode.NOT_FOUND,
    errors.ModelChanged: StatusCode.FAILED_PRECONDITION,
    errors.Unauthenticated: StatusCode.UNAUTHENTICATED,
    errors.Overloaded: StatusCode.RESOURCE_EXHAUSTED,
    errors.RowsNotIndependent: StatusCode.ABORTED,
    errors.Unavailable: StatusCode.UNAVAILABLE,
    errors.DeadlineExceeded: StatusCode.DEADLINE_EXCEEDED,
}
_ERRORS = {code.value: kind for kind, code in CODES.items()}


def code_of(error: errors.Error) -> StatusCode:
    return CODES.get(type(error), StatusCode.INTERNAL)


def error_of(code: int, message: str) -> errors.Error:
    return _ERRORS.get(code, errors.Error)(message)


def write_failure(failure: pb.Failure, error: errors.Error) -> None:
    failure.code = code_of(error).value
    failure.message = str(error)
    if isinstance(error, errors.Overloaded):
        failure.fits = error.fits
    elif isinstance(error, errors.InvalidInput):
        failure.message = error.problem
        if error.row is not None:
            failure.row = error.row
        if error.column is not None:
            failure.column = error.column


def read_failure(failure: pb.Failure) -> errors.Error:
    error = error_of(failure.code, failure.message)
    if isinstance(error, errors.Overloaded):
        error.fits = failure.fits
    elif isinstance(error, errors.InvalidInput):
        row = failure.row if failure.HasField("row") else None
        return errors.InvalidInput(error.problem, row, failure.column if failure.HasField("column") else None)
    return error
