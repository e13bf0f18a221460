"""The report: one offline page and its figures, made from saved results alone."""

from neuropvs.report.page import write_report

__all__ = ["write_report"]
