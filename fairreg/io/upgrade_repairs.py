"""Brings the record of a format-1 score repair to format 2."""

from typing import Any


def upgrade_repair(record: dict[str, Any]) -> dict[str, Any]:
    """What `ScoreRepair.from_record` takes."""
    return record
