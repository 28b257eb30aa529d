"""Compares methods on the same splits, features and budget."""

# What a study's folder holds. The command checks it before torch is loaded.
TABLES = ("results", "differences", "trials", "by_target", "cohorts", "adapted")
FILES = ("report.html", *(f"{name}.csv" for name in TABLES))
PAPER, AUDIT = "paper.tex", "audit.html"  # Written on request.
COMMAND = "compare"
