from typing import Any

from fairreg.report.text import printable  # noqa: F401

Chart = Any
