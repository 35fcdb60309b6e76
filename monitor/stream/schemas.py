"""JSON Schema for the messages. `python -m monitor.stream.schemas FOLDER` writes the files."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from monitor.core.reporting.events import CallOut, Candidate, Kind, SearchArea, Stage
from monitor.stream.wire.commands import CommandMessage
from monitor.stream.wire.decoding import ReadingMessage
from monitor.stream.wire.rejections import Rejection
from monitor.stream.wire.status import Instant, NetworkStatus, Reply


class AnomalyState(msgspec.Struct):
    """All that is believed about the anomaly. Further members are its sizes, with their units in their names."""

    onset: Instant
    located: bool
    acknowledged: bool
    candidates: Annotated[list[Candidate], Meta(description="Best first.")]
    evidence: dict[str, Any]
    search_area: SearchArea | msgspec.UnsetType = msgspec.UNSET
    outcomes: Annotated[list[CallOut], Meta(description="Crews' reports, the oldest first.")] = []


class EventMessage(msgspec.Struct):
    """A CloudEvent in structured mode."""

    specversion: Literal["1.0"]
    id: Annotated[str, Meta(description="The same when an event is sent again.")]
    source: Annotated[str, Meta(description="/DOMAIN/NETWORK")]
    type: Annotated[str, Meta(pattern=rf"^mainsight\.({'|'.join(Kind)})\.({'|'.join(Stage)})$")]
    subject: Annotated[str, Meta(description="The anomaly's id, the same over its life.")]
    time: Annotated[Instant, Meta(description="The network's newest time when it was decided.")]
    datacontenttype: Literal["application/json"]
    data: AnomalyState


def schemas() -> dict[str, dict[str, Any]]:
    types = {"reading": ReadingMessage, "command": CommandMessage, "event": EventMessage, "rejection": Rejection}
    types |= {"status": NetworkStatus, "reply": Reply}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {name: dialect | json.loads(json.dumps(msgspec.json.schema(kind))) for name, kind in types.items()}


if __name__ == "__main__":
    for name, schema in schemas().items():
        Path(sys.argv[1], f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n")
