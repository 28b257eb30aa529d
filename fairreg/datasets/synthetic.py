"""Generated data with a planted shortcut: the attributes show, and correlate with the label."""

import numpy as np
import pandas as pd

from fairreg.io.tables.dataset import Dataset

NOTE = "The data is synthetic. It shows how the methods behave, and says nothing about patients."
PREVALENCES = (0.4, 0.25, 0.4, 0.3, 0.2, 0.1)


def _labels_and_attributes(
    n_rows: int, names: list[str], bias: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Labels, and binary attributes that each agree with the label in a share `bias` of rows."""
    y = (rng.random(n_rows) < 0.4).astype(np.int64)
    agrees = rng.random((n_rows, len(names))) < bias
    return y, np.where(agrees, y[:, None], 1 - y[:, None])


def make_shortcut_table(
    n_rows: int = 2000, *, n_attributes: int = 2, bias: float = 0.75, random_state: int = 0
) -> Dataset:
    """Make 32 columns that mix a noisy signal of the label with a clear one of each attribute.

    A classifier gains accuracy by reading the attributes, and loses equalised odds by it.
    """
    rng = np.random.default_rng(random_state)
    names = [f"attribute_{j}" for j in range(n_attributes)]
    y, attributes = _labels_and_attributes(n_rows, names, bias, rng)
    latent = rng.normal(size=(n_rows, max(32, n_attributes + 1)))
    latent[:, 0] += 1.8 * y
    latent[:, 1 : n_attributes + 1] += 4.0 * attributes
    mixing = np.linalg.qr(rng.normal(size=(latent.shape[1],) * 2))[0]
    X = pd.DataFrame(latent @ mixing).add_prefix("x")
    return Dataset(X, pd.Series(y), pd.DataFrame(attributes, columns=names), notes=(NOTE,))


def make_shortcut_findings(
    n_rows: int = 4000, *, bias: float = 0.75, unknown: float = 0.0, random_state: int = 0
) -> Dataset:
    """Make a table with six findings, of which only the first two go with an attribute each.

    The attribute agrees with its finding in a share `bias` of the rows. A share `unknown` of the
    labels is missing.
    """
    rng = np.random.default_rng(random_state)
    present = rng.random((n_rows, len(PREVALENCES))) < PREVALENCES
    attributes = 1 * (present[:, :2] == (rng.random((n_rows, 2)) < bias))
    latent = rng.normal(size=(n_rows, 32))
    latent[:, : len(PREVALENCES) + 2] += np.c_[1.8 * present, 4.0 * attributes]
    mixing = np.linalg.qr(rng.normal(size=(32, 32)))[0]
    y = pd.DataFrame(1.0 * present).add_prefix("finding_").mask(rng.random(present.shape) < unknown)
    S = pd.DataFrame(attributes).add_prefix("attribute_")
    return Dataset(pd.DataFrame(latent @ mixing).add_prefix("x"), y, S, notes=(NOTE,))


def make_shortcut_images(
    n_rows: int = 3000, *, size: int = 16, bias: float = 0.7, random_state: int = 0
) -> Dataset:
    """Grey images in which a faint spot marks the label, and each attribute leaves a clear mark.

    Sex brightens the left edge, age the bottom edge, and site the top right corner.
    """
    rng = np.random.default_rng(random_state)
    values = {"sex": ["female", "male"], "age": ["younger", "older"], "site": ["north", "south"]}
    y, attributes = _labels_and_attributes(n_rows, list(values), bias, rng)
    rows, columns = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j]
    centres = rng.uniform(0.4, 0.6, (2, n_rows, 1, 1))
    spot = np.exp(-((rows - centres[0]) ** 2 + (columns - centres[1]) ** 2) / 0.03)
    marks = np.array([columns < 0.1, rows > 0.9, (rows < 0.2) & (columns > 0.8)])
    contrast = 0.1 * rng.normal(2.0 * y, 1.0)[:, None, None]
    pixels = 0.35 + contrast * spot + 0.25 * np.tensordot(attributes, marks, 1)
    pixels += rng.normal(0, 0.04, pixels.shape)
    table = {name: np.array(v)[attributes[:, j]] for j, (name, v) in enumerate(values.items())}
    images = (255 * pixels.clip(0, 1)).astype(np.uint8)
    return Dataset(images, pd.Series(y), pd.DataFrame(table), notes=(NOTE,))
