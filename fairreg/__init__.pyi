from fairreg_adv.method import AdvClassifier as AdvClassifier
from fairreg_baselines.boosting import BoostingClassifier as BoostingClassifier
from fairreg_baselines.br_net import BRNetClassifier as BRNetClassifier
from fairreg_baselines.dfr import DFRClassifier as DFRClassifier
from fairreg_baselines.erm import ERMClassifier as ERMClassifier
from fairreg_baselines.fair_probe import FairProbeClassifier as FairProbeClassifier
from fairreg_baselines.group_dro import GroupDROClassifier as GroupDROClassifier
from fairreg_baselines.jtt import JTTClassifier as JTTClassifier
from fairreg_baselines.leace import LEACEClassifier as LEACEClassifier
from fairreg_baselines.reweight import ReweightClassifier as ReweightClassifier
from fairreg_encoders.clip.encoder import CLIPEncoder as CLIPEncoder
from fairreg_encoders.cnn import CNNEncoder as CNNEncoder
from fairreg_encoders.hf_models import HuggingFaceEncoder as HuggingFaceEncoder
from fairreg_encoders.tables import IdentityEncoder as IdentityEncoder, MLPEncoder as MLPEncoder
from fairreg_encoders.timm_models import TimmEncoder as TimmEncoder
from fairreg_fcro.loss import FCROLoss as FCROLoss
from fairreg_fcro.method import FCROClassifier as FCROClassifier
from fairreg_frp.loss import FRPLoss as FRPLoss
from fairreg_frp.method import FRPClassifier as FRPClassifier
from fairreg_orth.method import OrthClassifier as OrthClassifier
from fairreg_parade.method import PARADEClassifier as PARADEClassifier
from fairreg_prompts.coop import (
    CoCoOpClassifier as CoCoOpClassifier,
    CoOpClassifier as CoOpClassifier,
)
from fairreg_prompts.fairclip import FairCLIPClassifier as FairCLIPClassifier
from fairreg_prompts.maple import MaPLeClassifier as MaPLeClassifier
from fairreg_prompts.vpt import VPTClassifier as VPTClassifier
from fairreg_prompts.zero_shot import CLIPClassifier as CLIPClassifier

from . import metrics as metrics
from .auditing import (
    audit as audit,
    audit_pair as audit_pair,
    audit_values as audit_values,
    explain_gap as explain_gap,
    find_subgroups as find_subgroups,
    monitor as monitor,
)
from .benchmark.comparison import compare as compare
from .benchmark.config import run_config as run_config
from .benchmark.entries import Method as Method
from .data.groups import Codes as Codes
from .data.images import read_image as read_image
from .data.targets import Part as Part, Target as Target
from .data.unreadable import find_unreadable as find_unreadable
from .deployment.adapter import SiteAdapter as SiteAdapter
from .deployment.export.writing import export as export
from .deployment.shift import check_shift as check_shift
from .encoders.base import (
    Encoder as Encoder,
    checksum as checksum,
    describe_encoder as describe_encoder,
    resolve_encoder as resolve_encoder,
)
from .encoders.image import (
    IMAGENET as IMAGENET,
    ImageEncoder as ImageEncoder,
    VisionLanguageEncoder as VisionLanguageEncoder,
)
from .encoders.pixels import to_square as to_square
from .encoders.table import TableEncoder as TableEncoder
from .encoders.volume import VolumeEncoder as VolumeEncoder
from .encoders.wrapped import ModuleEncoder as ModuleEncoder
from .errors import (
    ExportError as ExportError,
    FairregError as FairregError,
    FairregWarning as FairregWarning,
    InputError as InputError,
    MissingExtraError as MissingExtraError,
    ModelFileError as ModelFileError,
    PluginError as PluginError,
    TrainingError as TrainingError,
    UndefinedMetricWarning as UndefinedMetricWarning,
    WeightsError as WeightsError,
    WriteError as WriteError,
    import_extra as import_extra,
    unknown_name as unknown_name,
)
from .hookspecs import Spec as Spec, hookimpl as hookimpl
from .interop.aif import from_aif360 as from_aif360, to_aif360 as to_aif360
from .interop.modules import from_module as from_module
from .interop.scorers import make_scorer as make_scorer
from .loading import load as load
from .methods.debiaser import Debiaser as Debiaser
from .methods.prompting import (
    PromptDebiaser as PromptDebiaser,
    PromptModel as PromptModel,
    name_classes as name_classes,
)
from .methods.repair_classifier import RepairClassifier as RepairClassifier
from .metrics.metric import Metric as Metric
from .needs import BOTH_TARGETS as BOTH_TARGETS, Needs as Needs, Strength as Strength
from .nn.runtime import (
    Accelerated as Accelerated,
    active_device as active_device,
    mixed_precision as mixed_precision,
)
from .nn.towers import PromptTower as PromptTower
from .registry import (
    create as create,
    list_debiasers as list_debiasers,
    list_encoders as list_encoders,
    list_metrics as list_metrics,
    list_postprocessors as list_postprocessors,
    register as register,
    unregister as unregister,
)
from .repair.base import Postprocessor as Postprocessor
from .repair.rows import LabelledRows as LabelledRows, Learnt as Learnt, ScoredRows as ScoredRows
from .repair.score_repair import ScoreRepair as ScoreRepair
from .search.estimator import FairSearch as FairSearch
from .training.batch import Batch as Batch
from .training.recipe import Recipe as Recipe
from .training.steps import Step as Step, balanced as balanced, shuffled as shuffled
from .training.task import Task as Task
from .training.trainer import Trainer as Trainer

__version__: str
