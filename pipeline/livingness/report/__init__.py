"""The report: a self-contained HTML page about a finished store."""

from livingness.report.page import write_report

__all__ = ["write_report"]
