"""InfluxDB's line protocol, which Telegraf writes by default, read into the shape of Telegraf's JSON."""

import re
from contextlib import suppress
from typing import Any

_NAME = r"(?:\\.|[^\\,= ])++"
_VALUE = r'"(?:\\.|[^\\"])*+"|[^," ]++'
_PAIR = re.compile(rf"({_NAME})=({_VALUE})")
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_LINE = re.compile(
    rf"(?P<name>(?:\\.|[^\\, ])++)(?P<tags>(?:,{_NAME}={_NAME})*+) "
    rf"(?P<fields>{_NAME}=(?:{_VALUE})(?:,{_NAME}=(?:{_VALUE}))*+) (?P<timestamp>\d{{1,19}})"
)


def read_lines(text: str) -> list[dict[str, Any]] | None:
    """Return None if the text is something else."""
    metrics = []
    for line in filter(None, text.splitlines()):
        if not (match := _LINE.fullmatch(line)):
            return None
        tags = {_plain(name): _plain(value) for name, value in _TAG.findall(match["tags"])}
        fields = {_plain(name): _field(value) for name, value in _PAIR.findall(match["fields"])}
        metrics.append({"name": _plain(match["name"]), "tags": tags, "fields": fields, "timestamp": match["timestamp"]})
    return metrics or None


def _field(text: str) -> float | str:
    with suppress(ValueError):
        return float(text.rstrip("iu"))
    return _plain(text.removeprefix('"').removesuffix('"'))


def _plain(text: str) -> str:
    return re.sub(r'\\([\\,= "])', r"\1", text)
