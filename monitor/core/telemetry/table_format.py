"""What users can say about a table of readings, where it doesn't show by itself."""

from dataclasses import dataclass, fields, replace
from datetime import datetime

from monitor.core.clock import DAY, HOUR, MINUTE, SECOND
from monitor.core.errors import InputError

ELAPSED_UNITS = {"seconds": SECOND, "minutes": MINUTE, "hours": HOUR, "days": DAY}


@dataclass(frozen=True)
class TableFormat:
    """Each field is an option of `fit`, `replay` and `publish`. What is left empty is taken from the table."""

    time_column: str = ""
    sensor_column: str = ""
    value_column: str = ""
    unit_column: str = ""
    quality_column: str = ""
    ignore_columns: tuple[str, ...] = ()
    time_format: str = ""
    """As for `strptime`, or the unit of elapsed times: seconds, minutes, hours or days."""
    time_start: str = ""
    """The ISO 8601 time from which elapsed times count."""
    language: str = ""
    """Of month names, such as `de`."""
    bad_quality: tuple[str, ...] = ()
    good_quality: tuple[str, ...] = ()
    """With these, every other code is bad."""
    decimal: str = ""
    encoding: str = ""

    def __post_init__(self) -> None:
        if self.decimal not in ("", ".", ","):
            raise InputError(f"the --decimal mark is a point or a comma, not {self.decimal!r}")
        if self.time_format not in ("", *ELAPSED_UNITS) and "%" not in self.time_format:
            raise InputError(
                f"the --time-format {self.time_format!r} is neither a format such as '%d/%m/%Y %H:%M', "
                f"nor one of {', '.join(ELAPSED_UNITS)}"
            )
        try:
            datetime.fromisoformat(self.time_start or "1970-01-01")
        except ValueError:
            raise InputError(f"the --time-start {self.time_start!r} is not a time such as 2025-03-01T00:00") from None

    def start(self) -> datetime:
        if not self.time_start:
            raise InputError("the readings have elapsed times; give --time-start, as in 2025-03-01T00:00")
        return datetime.fromisoformat(self.time_start)

    def over(self, earlier: "TableFormat") -> "TableFormat":
        """Fill in the empty fields from an earlier format. New quality codes replace both of its lists."""
        said = {field.name: value for field in fields(self) if (value := getattr(self, field.name))}
        if self.bad_quality or self.good_quality:
            earlier = replace(earlier, bad_quality=(), good_quality=())
        return replace(earlier, **said)
