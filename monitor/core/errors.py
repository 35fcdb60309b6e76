"""The one error and the one warning that mean the user's input, and not the program, is at fault."""

from collections.abc import Iterable

FAULTS_SHOWN = 50


class InputError(ValueError):
    """Input that can't be used. `faults` lists every cause that was found."""

    def __init__(self, summary: str, faults: Iterable[str] = ()) -> None:
        self.summary = summary
        self.faults = tuple(faults)
        super().__init__(summary, self.faults)

    def __str__(self) -> str:
        if not self.faults:
            return self.summary
        lines = [f"{self.summary}:", *(f"  - {fault}" for fault in self.faults[:FAULTS_SHOWN])]
        if len(self.faults) > FAULTS_SHOWN:
            lines.append(f"  ... and {len(self.faults) - FAULTS_SHOWN} more")
        return "\n".join(lines)


class InputWarning(UserWarning):
    """Input that was used, but perhaps not as its owner meant."""
