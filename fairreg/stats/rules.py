from fairreg.stats.subgroup_search import *  # noqa: F403
