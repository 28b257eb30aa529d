"""The readers of several findings' scores, which are in `scores`."""

from fairreg.io.tables.scores import columns_of_findings as match_columns, read_scores_by_finding

__all__ = ["match_columns", "read_scores_by_finding"]
