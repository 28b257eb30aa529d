"""Data sets: users' own tables, the papers' data sets, and bias amplification."""

from fairreg.datasets.dataset import Dataset
from fairreg.datasets.manifest import load_inputs, load_table
from fairreg.datasets.tables import read_table

__all__ = ["Dataset", "load_inputs", "load_table", "read_table"]
