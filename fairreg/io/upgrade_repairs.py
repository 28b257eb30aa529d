"""From the format-1 records of `ScoreRepair` and `RepairClassifier` to the current ones.

Format 1 gained keys over time. What a file lacks is written here as the setting that makes it
predict as it did.
"""

from typing import Any

import numpy as np

from fairreg.data.targets import MultiLabel
from fairreg.data.thresholds import ThresholdRule, ThresholdRules

Record = dict[str, Any]

_ROWS = "the repair's rows"
_AS_LOGITS = [1.0, 0.0]
# Without the fit's range, new scores are checked against cautious guesses.
_UNKNOWN_RANGE = {"span": None, "n_scores": 0, "fractions": 0.8, "percents": 1.0}
_PROBABILITIES = {"top": 1.0, "lowest": 0.0, "highest": 0.0, **_UNKNOWN_RANGE}


def upgrade_repair(record: Record) -> Record:
    """What `ScoreRepair.from_record` takes."""
    upgrade = _findings if "by_finding" in record else _single_label
    return {"params": record["params"], **upgrade(record)}


def upgrade_repair_classifier(state: Record) -> Record:
    """What `RepairClassifier.restore` takes. Its post-processor could only be the default."""
    identity = {"method": "score-repair", "package": "fairreg"}
    return {**identity, "argument": None, "postprocessor": upgrade_repair(state)}


def _single_label(record: Record) -> Record:
    origin = ThresholdRule.parse(record["params"]["threshold"]).origin(_ROWS)
    part, report = _part(record), _report(record)
    return {
        "columns": ["single-label", *record["classes"]],
        "scale": part["scale"],
        "needs": _needs(record),
        "threshold_origin": record["plain"].get("threshold_origin_", origin),
        "parts": [part],
        "reports": [report],
        "statements": report["statements"],
        "squashed": False,
    }


def _findings(record: Record) -> Record:
    old = record["by_finding"]
    rules = ThresholdRules.parse(
        record["params"]["threshold"], MultiLabel(np.array(*old["classes"]))
    )
    scale = _UNKNOWN_RANGE | old["scale"] | {"calibration": old.get("calibration", _AS_LOGITS)}
    squashed = old.get("squashed", True)
    rare = {"scale": _PROBABILITIES if squashed else scale}
    return {
        "columns": ["multi-label", *old["classes"], 1],
        "scale": scale,
        "needs": _needs(next(filter(None, old["repairs"]))),
        "threshold_origin": old.get("origin", rules.origin(_ROWS)),
        "parts": [
            (_part(own) if own else rare) | {"threshold": threshold}
            for own, threshold in zip(old["repairs"], old["thresholds"], strict=True)
        ],
        "reports": [own and _report(own) for own in old["repairs"]],
        "statements": _statements(old["said"], old.get("doubts", [])),
        "squashed": squashed,
    }


def _needs(record: Record) -> str:
    return "features" if record["plain"]["takes_features_"] else "attributes"


def _part(record: Record) -> Record:
    old, plain = record["parts"], record["plain"]
    scale = _UNKNOWN_RANGE | old["scale_"] | {"cut": plain.get("cut")}
    output = {"calibration": plain["calibration_"] or _AS_LOGITS, "threshold": plain["threshold_"]}
    part = {"scale": scale, "threshold": plain["threshold_"]}
    if old["shift_"] is None:
        return part | {"scale": scale | {"calibration": output["calibration"]}}
    # Keys that the state no longer has are passed over when it is read.
    if known := old["known_"]:
        unrecorded = known.get("unrecorded") or [-1] * len(known["values"])
        part["groups"] = {"values": known["values"], "unrecorded": unrecorded}
        source = {"type": "known", "small": []} | known
    else:
        source = {"type": "estimated"} | old["estimated_"]
        part["features"] = source["coder"]
    bounds = old["shift_"].get("bounds") or [-np.inf, np.inf]
    least = 0.0 if old["shift_"]["upward"] else -np.inf
    shift = old["shift_"] | {"bounds": [max(bound, least) for bound in bounds]}
    return part | {
        "state": {"source": source, "shift": shift, "cut": old["goal_"]["cut"], **output}
    }


def _report(record: Record) -> Record:
    plain = record["plain"]
    return {
        "within_noise": plain["within_noise_"],
        "statements": _statements(plain["findings_"], plain.get("doubts_", [])),
        "costs": record["costs"],
        "frontier": record["frontier"],
    }


def _statements(sentences: list[str], doubts: list[str]) -> list[Record]:
    return [{"text": text, "doubt": text in doubts} for text in sentences]
