"""Scores to their message and back."""

from __future__ import annotations

import json
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from latentd.calls import Options
from latentd.results import Box, Cause, Course, Incident, Scores
from latentd.wire.rows import read_tensor, read_value, write_tensor, write_value

if TYPE_CHECKING:
    from latentd.wire import latent_service_pb2 as pb


def write_scores(response: pb.ScoreResponse, scores: Scores, raw: bool) -> None:
    response.model_version = scores.model_version
    packed = response.packed if raw else type(response.packed)()
    packed.score, packed.p_value = scores.score.tobytes(), scores.p_value.tobytes()
    packed.anomaly, packed.reconstruction_error = scores.anomaly.tobytes(), scores.reconstruction_error.tobytes()
    if not raw:
        # A list of numbers is, on the wire, just their bytes. That spares a Python object for each.
        response.MergeFromString(packed.SerializeToString())
        for causes in scores.causes or ():
            _write_causes(response.causes.add(), causes)
    elif scores.causes is not None:
        packed.causes = json.dumps(scores.causes, check_circular=False, separators=(",", ":"))
        packed.ranges = np.array([(cause.low, cause.high) for row in scores.causes for cause in row], float).tobytes()
    if scores.heatmap is not None:
        write_tensor(response.heatmap, scores.heatmap, raw)
    for boxes in scores.boxes or ():
        row = response.boxes.add()
        for box in boxes:
            row.boxes.add(**box._asdict())
    if scores.error is not None:
        response.error.extend([error or "" for error in scores.error])
    if scores.state is not None:
        response.state = scores.state
        if scores.course:
            response.course.CopyFrom(type(response.course)(**scores.course._asdict()))
        for incident in scores.incidents or ():
            _write_incident(response.incidents.add(), incident)


def _write_incident(message: pb.Incident, incident: Incident) -> None:
    message.group, message.open = incident.group or "", incident.open
    message.rows, message.p_value = incident.rows, incident.p_value
    for field, moment in ((message.start, incident.start), (message.end, incident.end)):
        write_value(field, moment.isoformat() if isinstance(moment, datetime) else moment)
    _write_causes(message, incident.causes)


def _write_causes(row: pb.Causes | pb.Incident, causes: list[Cause]) -> None:
    for cause in causes:
        message = row.causes.add(column=cause.column, low=cause.low, high=cause.high)
        write_value(message.observed, cause.observed)
        write_value(message.expected, cause.expected)


def read_scores(response: pb.ScoreResponse, options: Options) -> Scores:
    packed = response.packed
    scores = Scores(
        np.frombuffer(bytearray(packed.score), np.float32),
        np.frombuffer(bytearray(packed.p_value), np.float64),
        np.frombuffer(bytearray(packed.anomaly), np.bool_),
        np.frombuffer(bytearray(packed.reconstruction_error), np.float32),
        response.model_version,
    )
    if options.explain:
        ends = np.frombuffer(packed.ranges, np.float64).reshape(-1, 2)  # none from a server of an earlier release
        ranges = iter(np.where(np.isnan(ends), None, ends).tolist())  # type: ignore[call-overload]
        scores.causes = [[Cause(*cause, *next(ranges, ())) for cause in row] for row in json.loads(packed.causes)]
    if options.heatmap:
        scores.heatmap = read_tensor(response.heatmap).copy()
    if options.boxes:
        scores.boxes = [[Box(b.left, b.top, b.right, b.bottom) for b in row.boxes] for row in response.boxes]
    if options.mark_bad_rows:
        scores.error = [error or None for error in response.error]
    if response.HasField("state"):
        scores.state, course = response.state, response.course
        scores.course = Course(course.newest_first, course.first_time, course.late_rows, course.opened_at[:])
        scores.incidents = [_read_incident(incident) for incident in response.incidents]
    return scores


def _read_incident(message: pb.Incident) -> Incident:
    start, end = (
        datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        for moment in (read_value(message.start), read_value(message.end))
    )
    causes = [Cause(cause.column, read_value(cause.observed), read_value(cause.expected)) for cause in message.causes]
    return Incident(message.group or None, start, end, message.open, message.rows, message.p_value, causes)
