"""A fitted model at another hospital: whether the patients differ, and its adaptation to them."""
