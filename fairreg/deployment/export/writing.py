"""`export`: a fitted model as one ONNX file, which onnxruntime runs without fairreg."""

import os
import warnings
from typing import Any

from fairreg._utils.files import atomic_path, check_writable
from fairreg.errors import ExportError, FairregWarning, InputError, import_extra


def export(model: Any, path: str | os.PathLike[str], *, check: Any = None) -> dict[str, Any]:
    """Write a model as one ONNX file, with its preprocessing, any repair or adapter, and threshold.

    The file is run on made-up rows first. If it disagrees with the model, `ExportError` is raised
    and `path` stays as it was. Probabilities must agree to 1e-4, or on images to 1e-2, and so must
    the decisions of the rows that are further than that from the threshold. The file computes in
    float32, so the model is compared at that precision.

    The outputs are ``probabilities``, as from ``predict_proba``, and ``decision``: the position in
    ``classes_``, or 0 or 1 for each finding. An image without pixels gets NaN and -1, and so does a
    row with an infinite number, a missing score, or a probability or percentage out of range. So
    that rounding drops no row that ties with the threshold, the file flags from 1e-5 below it, in
    log-odds.

    The metadata holds ``classes``, ``target``, ``threshold``, ``positive_class`` and ``inputs``,
    each as JSON. An input whose name is taken gets a suffix, which ``inputs`` shows.

    Parameters
    ----------
    model : Debiaser, RepairClassifier, SiteAdapter, FairSearch or Postprocessor
        Fitted or loaded. A plugin's network is exported by `torch.export`. Its post-processor's
        ``adjust`` may use the attributes in any way, and the scores and features in NumPy's
        arithmetic, ``clip``, ``where``, ``expit``, ``logit``, and sums within a row.
    path : str or path
    check : optional
        Your own rows, or for a post-processor your scores, to compare the file on as well. Any
        attributes or features that go with them are made up. Nothing of them is stored.

    Returns
    -------
    dict
        What each of the file's inputs must be, by name.
    """
    for module in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(module, "onnx")
    from fairreg.deployment.export.models import trace
    from fairreg.deployment.export.verification import Verifier
    from fairreg.encoders.probe import full_precision

    _check_fitted(model)
    check_writable(path)
    try:
        with atomic_path(path) as temporary, warnings.catch_warnings(action="ignore"):
            with full_precision():
                traced = trace(model)
            traced.save(temporary)
            verifier = Verifier(model, traced, temporary)
            verifier.check_made_up()
            if check is not None:
                verifier.check_given(check)
    except ExportError as error:
        raise ExportError(f"Cannot export this {type(model).__name__}: {error}") from error
    for remark in verifier.remarks():
        warnings.warn(remark, FairregWarning, stacklevel=2)
    return traced.graph.inputs


def _check_fitted(model: Any) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if isinstance(model, type) or not hasattr(model, "fit"):
        hint = " Open a file with fairreg.load." * isinstance(model, str | os.PathLike)
        raise InputError(f"model must be a fitted model, not a {type(model).__name__}.{hint}")
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise InputError(f"This {type(model).__name__} is not fitted. Fit it first.") from None
