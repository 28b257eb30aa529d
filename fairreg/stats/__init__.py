"""Estimates and tests, on rows that are already checked. It writes no sentences or pages.

`gap_tests.measure_gaps` is the one test of whether a gap exceeds noise, and `noise.NoiseCheck` its
short answer for one metric. Rows may have survey weights.

The modules share these terms:

cell
    One group at one level of the confounder. Without a confounder, one group.
unit
    A sampling unit, or cluster: one patient's rows in one cell. Units are taken as independent.
quantity
    A rate or an AUC, measured in every cell.
gap
    The largest difference in a quantity between two groups of one level.
null
    The null hypothesis of a fair model: the groups of a level do not differ.
draw
    One permutation (a "shuffle" in the manual), or one bootstrap resample.
tail
    The probability that the truth lies beyond one confidence limit: 0.025 for a 95% interval.
"""
