"""Data sets: users' own tables, the papers' data sets, and bias amplification."""

from fairreg.datasets.amplify import amplify_bias
from fairreg.datasets.chexpert import load_chexpert
from fairreg.datasets.harvard import load_fairvlmed, load_harvard_gf
from fairreg.datasets.synthetic import (
    make_shortcut_findings,
    make_shortcut_images,
    make_shortcut_table,
)
from fairreg.io.tables.dataset import Dataset
from fairreg.io.tables.manifest import load_inputs, load_table
from fairreg.io.tables.table import read_table

__all__ = [
    "Dataset",
    "amplify_bias",
    "load_chexpert",
    "load_fairvlmed",
    "load_harvard_gf",
    "load_inputs",
    "load_table",
    "make_shortcut_findings",
    "make_shortcut_images",
    "make_shortcut_table",
    "read_table",
]
