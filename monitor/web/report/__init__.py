"""One self-contained HTML file about a replay."""

from monitor.web.report.document import reporting

__all__ = ["reporting"]
