"""What a fit is: its encoder, its data, its held-out rows, its settings and its code."""

from typing import Any

from sklearn.base import BaseEstimator

from fairreg._utils.digests import digest
from fairreg._utils.sources import package_version
from fairreg.data.rows import Rows
from fairreg.encoders.base import Encoder
from fairreg.encoders.identity import encoder_identity

# These say where and how loudly a fit runs, and leave its result alone.
NOT_SETTINGS = ("verbose", "checkpoint", "device")
NUMERIC_LIBRARIES = ("numpy", "scipy", "sklearn", "torch")


def data_identity(rows: Rows, encoder: Encoder) -> str:
    """A digest of the rows' content as a prepared encoder reads it, wherever their files lie."""
    inputs, attributes = rows.inputs, rows.attributes
    if inputs.kind == "table":
        content: Any = [inputs.rows, encoder.transform(inputs.rows, False)]
    else:
        content = b"".join(map(encoder.identify, inputs.rows))
    columns = [rows.classes.tolist(), rows.y, rows.weights, rows.patients, rows.text, attributes]
    encoding = [encoder_identity(encoder, inputs), digest(type(encoder), with_sources=True)]
    return digest([encoding, content, columns])


def method_identity(estimator: Any, *, with_outer_data: bool = False) -> str:
    """A digest of an estimator's settings and code, and of those of any estimator inside it.

    `with_outer_data` adds the lists, dicts and arrays that the user's functions read. A fit that
    resumes goes without, since the interrupted run may have changed them.
    """
    versioned = [estimator, [package_version(name) for name in NUMERIC_LIBRARIES]]
    return digest(versioned, _by_settings, with_sources=True, with_outer_data=with_outer_data)


def fit_identity(method: str, data: str, held_out: Any, seed: int) -> str:
    """The key of a checkpoint or a trial, from `method_identity` and `data_identity`."""
    return digest([method, data, held_out, seed])[:32]


def _by_settings(value: Any) -> Any:
    """An estimator as what its clone would have, whatever it has been fitted on."""
    if not isinstance(value, BaseEstimator):
        return value
    params = value.get_params(deep=False)
    if isinstance(value, Encoder):
        return [type(value), params]
    settings = {name: param for name, param in params.items() if name not in NOT_SETTINGS}
    routing = getattr(value, "_metadata_request", None)
    # A frozen estimator is its own clone, weights and all.
    clones_itself = type(value).__sklearn_clone__ is not BaseEstimator.__sklearn_clone__
    return [type(value), settings, repr(routing), vars(value) if clones_itself else None]
