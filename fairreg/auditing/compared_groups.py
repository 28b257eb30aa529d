"""Leaves tiny groups out of a study's figures and choices, as an audit leaves them out."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fairreg.data.disclosure import withheld
from fairreg.data.groups import Attributes, Codes, Grouping


def without_tiny(grouping: Grouping, patients: Codes) -> Grouping:
    """The same labels, with the rows of each tiny group in none."""
    numbered = pd.factorize(patients)[0]  # These may be only some of a study's patients.
    return withheld(grouping, numbered).without_tiny(grouping)


def without_tiny_groups(attributes: Attributes, patients: Codes) -> Attributes:
    """`without_tiny` for each attribute."""
    columns = [without_tiny(grouping, patients).codes for grouping in attributes.each()]
    return replace(attributes, codes=np.column_stack(columns))
