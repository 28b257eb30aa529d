import pytest

from fairreg.auditing import Audit, PairedAudit
from fairreg.report.page import Section


@pytest.fixture
def short_pages(monkeypatch):
    """For tests that read only a page's top. Its charts take most of a small audit's time."""
    for result in (Audit, PairedAudit):
        monkeypatch.setattr(result, "sections", lambda self: iter([Section("Left out", [])]))
    monkeypatch.setattr("fairreg.report.page._figure_as_svg", lambda figure: "<svg/>")
