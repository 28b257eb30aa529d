"""Opens a model file, whichever layer's model it holds."""

import os
from typing import TYPE_CHECKING, Any

from fairreg.errors import FairregError, ModelFileError
from fairreg.io import model_file

if TYPE_CHECKING:
    from fairreg.encoders.base import Encoder


def load(path: str | os.PathLike[str], *, encoder: "Encoder | str | None" = None) -> Any:
    """Open a saved model.

    Parameters
    ----------
    path : str or path
    encoder : Encoder or str, optional
        Needed if the model was fitted on a network of your own, as with `ModuleEncoder`. It also
        points to a backbone that has moved. Its output on a test input must be the same.

    Returns
    -------
    Debiaser, FairSearch, RepairClassifier, SiteAdapter or ScoreRepair
    """
    try:
        metadata, has_tensors = model_file.read_metadata(path)
        if not has_tensors and "postprocessor" in (record := model_file.unseal(metadata, {})):
            made = model_file.find_class("postprocessor", record)
            return made.from_record(record["postprocessor"])
        from fairreg.deployment.adapter import SiteAdapter  # These bring torch.
        from fairreg.methods import storage

        method, search = storage.load(path, metadata, encoder, SiteAdapter)
    except FairregError as error:
        raise ModelFileError(f"Cannot load {os.fspath(path)}: {error}") from error
    if search is None:
        return method
    from fairreg.search.estimator import FairSearch  # It brings the whole harness.

    return FairSearch.from_record(search, method)
