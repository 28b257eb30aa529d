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

    Notes
    -----
    A damaged file, a newer format, a missing plugin, changed backbone weights and an encoder that
    gives another output than at the fit each raise `ModelFileError`. A file whose ``probe`` is null
    cannot check the last, and warns.

    **The file** is in the safetensors format. Tensors named ``model.*`` are the deployed module's
    ``state_dict``, ``backbone.*`` an embedded backbone, and ``projection.*`` the principal
    components of wide features. Its metadata has three strings: ``format``, which is 2; ``sha256``,
    the digest of the next string and then of each tensor's name and bytes in name order; and
    ``fairreg``, a JSON record.

    - Every record has its ``kind``; the registry name as ``method``, with its ``package``; and the
      version that it was ``written_by``. ``table`` says how a command read its table, and
      ``search`` holds the frontier and findings of any `FairSearch` that chose the model.
    - A ``debiaser`` has its ``params``; the ``encoder`` with its arguments, fitted ``state`` and
      checksum; the ``task``; the ``feature_summary``; a ``probe`` of its output on made-up rows;
      and ``classes_dtype``, ``threshold``, ``threshold_origin``, ``recipe`` and ``history``.
    - A ``wrapper`` or a ``site-adapter`` has its ``params``, its ``state``, and the record of the
      ``estimator`` inside it.
    - A ``postprocessor`` has all that it learned under that key. It has no tensors, and loads
      without torch.

    **Older files** are upgraded in memory, and predict as they did. Where that needs old behaviour,
    the model gets a plain setting:

    - From 0.1: ``scales_each_file`` scales each deep image by its own brightest pixel.
      ``interpolation``, ``layers`` and ``measured_prompts`` keep bicubic RGB images, a
      transformer's first token, and CLIP's layout for every tokenizer.
    - From 0.1 and 0.2: ``stretch=False`` cuts an image to its centre, and
      ``prior_correction=False`` leaves rebalanced scores unshifted, also when fitted again.
    - From 0.2: ``viewing`` cuts a volume into axial slices, scaled by its own range.
    - From 0.1 to 0.3: ``blocks="last"``, ``head_folds=0``, ``feature_summary=None``, and for a
      search ``level_up=False``. ``literal_pixels`` takes a DICOM image's padding for part of it,
      leaves a deep TIFF negative as it is, and cuts JPEG 2000 and PPM colour to 8 bits.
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
