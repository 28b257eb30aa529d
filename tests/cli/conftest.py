import pytest


@pytest.fixture
def blank_charts(monkeypatch):
    """For tests that read no chart. Drawing them takes half of a small audit's time."""
    monkeypatch.setattr("fairreg.report.page._figure_as_svg", lambda figure: "<svg/>")
