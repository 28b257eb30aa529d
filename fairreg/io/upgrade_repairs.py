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
    (classes, dtype, positive), plain = record["classes"], record["plain"]
    origin = ThresholdRule.parse(record["params"]["threshold"]).origin(_ROWS)
    part, report = _part(record), _report(record)
    return {
        "kind": "single-label",
        "classes": classes,
        "classes_dtype": dtype,
        "positive": positive,
        "scale": part["score_map"]["scale"],
        "squash": None,
        "needs": _needs(record),
        "threshold_origin": plain.get("threshold_origin_", origin),
        "parts": [part],
        "reports": [report],
        "statements": report["statements"],
    }


def _findings(record: Record) -> Record:
    old = record["by_finding"]
    (names, dtype), scale = old["classes"], _UNKNOWN_RANGE | old["scale"]
    rules = ThresholdRules.parse(record["params"]["threshold"], MultiLabel(np.array(names, dtype)))
    shared = {"scale": scale, "calibration": old.get("calibration", _AS_LOGITS), "cut": None}
    squashed = old.get("squashed", True)
    rare = {"scale": _PROBABILITIES, "calibration": _AS_LOGITS, "cut": None} if squashed else shared
    unchanged = {"score_map": rare, "state": None, "groups": None, "features": None}
    return {
        "kind": "multi-label",
        "classes": names,
        "classes_dtype": dtype,
        "positive": 1,
        "scale": scale,
        "squash": shared if squashed else None,
        "needs": _needs(next(filter(None, old["repairs"]))),
        "threshold_origin": old.get("origin", rules.origin(_ROWS)),
        "parts": [
            (_part(own) if own else unchanged) | {"threshold": threshold}
            for own, threshold in zip(old["repairs"], old["thresholds"], strict=True)
        ],
        "reports": [own and _report(own) for own in old["repairs"]],
        "statements": _statements(old["said"], old.get("doubts", [])),
    }


def _needs(record: Record) -> str:
    return "features" if record["plain"]["takes_features_"] else "attributes"


def _part(record: Record) -> Record:
    old, plain = record["parts"], record["plain"]
    calibration, threshold = plain["calibration_"], plain["threshold_"]
    score_map = {
        "scale": _UNKNOWN_RANGE | old["scale_"],
        "calibration": _AS_LOGITS if old["shift_"] else calibration or _AS_LOGITS,
        "cut": plain.get("cut"),
    }
    part = {"score_map": score_map, "threshold": threshold, "groups": None, "features": None}
    if old["shift_"] is None:
        return part | {"state": None}
    if known := old["known_"]:
        unrecorded = known.get("unrecorded") or [-1] * len(known["values"])
        part["groups"] = {"values": known["values"], "unrecorded": unrecorded}
        source = {
            "groups": known["groups"],
            "shares": known["shares"],
            "small": known.get("small", []),
        }
    else:
        part["features"] = old["estimated_"]["coder"]
        source = {key: old["estimated_"][key] for key in ("logit_scale", "heads")}
    output = {"calibration": calibration, "cut": old["goal_"]["cut"], "threshold": threshold}
    shift = {"bounds": None} | old["shift_"]
    return part | {"state": {"shift": shift, "source": source, "output": output}}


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
