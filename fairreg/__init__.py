"""Train and audit classifiers for fairness across intersecting groups.

Heavy names are imported on first use, so listing plugins and computing metrics never load torch.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from fairreg import registry
from fairreg.errors import FairregError, FairregWarning, InputError
from fairreg.hookspecs import Spec, hookimpl
from fairreg.metric import Metric
from fairreg.needs import Needs
from fairreg.registry import (
    create,
    list_debiasers,
    list_encoders,
    list_metrics,
    register,
    unregister,
)

if TYPE_CHECKING:
    from fairreg import metrics

__version__ = "0.1.0"

_LAZY = {
    "audit": "auditing",
    "audit_pair": "auditing",
    "Batch": "training.batch",
    "Debiaser": "debiaser",
    "Encoder": "encoder",
    "checksum": "encoder",
    "resolve_encoder": "encoder",
    "ImageEncoder": "encoders.image",
    "ModuleEncoder": "encoders.wrapped",
    "TableEncoder": "encoders.table",
    "VisionLanguageEncoder": "encoders.vision_language",
    "read_image": "inputs.images",
    "PromptDebiaser": "prompting",
    "PromptModel": "prompting",
    "PromptTower": "towers",
    "Recipe": "training.recipe",
    "Step": "training.steps",
    "balanced": "training.steps",
    "shuffled": "training.steps",
    "Task": "task",
    "Trainer": "training.trainer",
    "Accelerated": "training.runtime",
    "mixed_precision": "training.runtime",
    "load": "storage",
    "compare": "benchmark.comparison",
    "Method": "benchmark.entries",
    "run_config": "benchmark.config",
    "to_aif360": "interop.aif",
    "from_aif360": "interop.aif",
    "FairSearch": "benchmark.search",
    "from_module": "interop.modules",
    "make_scorer": "interop.scorers",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f"fairreg.{_LAZY[name]}"), name)
    if name[:1].isupper():
        found = registry.find_class(name)
        if found is not None:
            return found
    elif name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"fairreg.{name}"):
        return importlib.import_module(f"fairreg.{name}")
    raise AttributeError(f"module 'fairreg' has no attribute {name!r}")
