from fairreg.report.figures import *  # noqa: F403
