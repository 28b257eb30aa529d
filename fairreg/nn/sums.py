"""Sums by key that come out the same in every run."""

from torch import Tensor


def sum_by(values: Tensor, keys: Tensor, n_keys: int) -> Tensor:
    """The sum of each key's rows of `values`, added in a fixed order on any device."""
    totals = values.new_zeros((n_keys, *values.shape[1:]))
    # Each of the two kernels adds in parallel on the other's device.
    if values.device.type == "cuda":
        return totals.index_put((keys,), values, accumulate=True)
    return totals.index_add(0, keys, values)
