"""Waiting calls to one stream message. Calls of the same kind become one item, so that the
server, too, pays for a call once per message."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

from latentd.calls import Call
from latentd.client.pending import Pending
from latentd.operations import LIST_MODELS
from latentd.rows import concatenate
from latentd.wire import latent_service_pb2 as pb


@dataclass(slots=True)
class Group:
    """The calls that one item stands for, in the order of its rows."""

    members: list[Pending]

    def merged_call(self) -> Call[Any]:
        first = self.members[0].call
        if len(self.members) == 1:
            return first
        rows = concatenate([member.call.rows for member in self.members])
        return Call(first.operation, rows, len(rows), first.options, first.labels, regrouped=True)

    def write(self, item: pb.Item, model: str, version: str) -> None:
        call = self.merged_call()
        request = getattr(item, call.operation.name)
        request.SetInParent()
        if call.operation is not LIST_MODELS:
            request.model, request.version = model, version
        call.operation.write_request(request, call)
        item.calls = len(self.members)
        deadline = max([member.deadline for member in self.members])
        if deadline < math.inf:
            item.timeout = max(deadline - time.monotonic(), 1e-9)

    def unwanted(self) -> bool:
        return all(member.unwanted() for member in self.members)


def group_calls(waiting: list[Pending]) -> list[Group]:
    groups: dict[object, list[Pending]] = {}
    for pending in waiting:
        key = None if pending.alone else pending.call.merge_key()
        groups.setdefault(pending if key is None else key, []).append(pending)
    return [Group(members) for members in groups.values()]
