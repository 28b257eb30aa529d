"""Brings the record of a format-1 model file to format 2, and completes an early format-2 one.

Versions 0.1 to 0.3 all wrote format 1, and each added keys. What the lack of a key meant is known
here and nowhere else: it is written out as a plain setting. The values are spelt out, since they
describe files that exist, and must not follow a later change of a default.
"""

import copy
from typing import Any

from fairreg.io.upgrade_repairs import upgrade_repair, upgrade_repair_classifier

Record = dict[str, Any]

# They gained a prior correction in 0.3, which is on by default.
REBALANCING_METHODS = ("reweight", "group-dro", "jtt", "dfr")
# How 0.2 cut and scaled every volume.
OWN_RANGE_VIEWING = {
    "plane": "axial",
    "scale": {"ct": False, "outlier_share": 1e-4, "ceiling": None},
    "units": None,
    "masked": True,
}


def upgrade(record: Record) -> Record:
    """The format-2 record of the same model. The argument is left as it is."""
    record = copy.deepcopy(record)
    record["table"] = _upgrade_table(record["table"])
    if "postprocessor" in record:
        if record["method"] == "score-repair":
            record["postprocessor"] = upgrade_repair(record["postprocessor"])
        return record | {"kind": "postprocessor"}
    if record["search"] is not None:
        record["search"] = _upgrade_search(record["search"])
    if "estimator" not in record:
        return _upgrade_debiaser(record)
    if record["method"] == "repair":
        record["state"] = upgrade_repair_classifier(record["state"])
    return record | {"kind": "wrapper", "estimator": _upgrade_debiaser(record["estimator"])}


def complete(record: Record) -> Record:
    """A format-2 record with the keys that the first such files lack. It is changed in place."""
    if search := record.get("search"):
        search["params"].setdefault("level_up", False)
    model = record
    while "estimator" in model:  # A site adapter may hold a repair, which holds the model.
        model = model["estimator"]
    model.setdefault("feature_summary", None)
    if model.get("method") == "frp":  # Its prompts had no heads beneath them.
        model["params"].setdefault("head_folds", 0)
    encoder = model.get("encoder", {})
    encoder.setdefault("weights", None)
    state = encoder.get("state", {})
    if "ct_limits" in state:  # An encoder of images, which took a scanner's padding for image.
        state.setdefault("literal_pixels", True)
    if state.keys() >= {"interpolation", "fill", "layers"}:  # A published backbone.
        state.setdefault("taps", [])
        state.setdefault("output_dim", state.get("dim"))
        _keep_last_block(encoder)
    return record


def _upgrade_table(table: Record | None) -> Record:
    unused: Record = {
        "command": None,
        "image": None,
        "missing": [],
        "recode": [],
        "attributes": None,
        "score": None,
        "features": None,
        "categories": {},
        "labels": {},
    }
    if not table:
        return unused
    return unused | table | {"command": "repair" if "score" in table else "fit"}


def _upgrade_search(search: Record) -> Record:
    return {"dropped": {}, "threshold_origin": "set on the held-out folds"} | search


def _upgrade_debiaser(record: Record) -> Record:
    params, task = record["params"], record["task"]
    if record["method"] in REBALANCING_METHODS:
        params.setdefault("prior_correction", False)
    later_task = {"row_form": None, "target_kind": "single-label", "last_blocks": None}
    group_sizes = task.get("group_sizes") or [sum(row) for row in task["cell_counts"]]
    flat_rates = {"head_epochs": 0, "head_factor": 1.0, "layer_decay": 1.0}
    return record | {
        "kind": "debiaser",
        "encoder": _upgrade_encoder(record["encoder"]),
        "probe": record.get("probe"),
        "feature_summary": None,
        "task": later_task | task | {"group_sizes": group_sizes},
        "recipe": flat_rates | record["recipe"],
        "threshold_origin": record.get("threshold_origin") or _origin_of(params["threshold"]),
    }


def _origin_of(threshold: object) -> str:
    """Before 0.3, a file did not say which rows its rule was applied to."""
    if threshold is None:
        return "not needed, since the most probable class is decided"
    return f"set by threshold={threshold!r} when the model was fitted"


def _upgrade_encoder(encoder: Record) -> Record:
    """A state is known by its keys, since a plugin's subclass has a name of its own."""
    encoder = {"inner": {}, "volume": None, "weights": None} | encoder
    state, pads = encoder["state"], encoder.pop("pads", False)
    if state.keys() >= {"augmentation", "stretch"}:
        state = _upgrade_images(state, pads=pads)
        state = _upgrade_backbone(state) if encoder["pretrained"] else state
    elif encoder["params"] is None and "dim" in state:  # A user's own network.
        state = {"pixel_ranges": None, "ct_limits": None} | state
    if encoder["volume"] is not None:
        state.setdefault("viewing", copy.deepcopy(OWN_RANGE_VIEWING))
    return encoder | {"state": state}


def _keep_last_block(naming: Record) -> None:
    """These encoders gave their network's own output, and no earlier block's."""
    if naming["name"] in ("timm", "hf", "clip") and naming["params"] is not None:
        naming["params"].setdefault("blocks", "last")
    for inner in naming["inner"].values():
        _keep_last_block(inner)


def _upgrade_images(state: Record, *, pads: bool) -> Record:
    # Before 0.3 an image was padded only if it had a fill, and was otherwise cut to its centre.
    if not state["stretch"]:
        padded = "fill" in state or (pads and state["stretch"] is None)
        state["stretch"] = None if padded else False
    # 0.1 learnt one range for arrays, and scaled each deep file by its own brightest pixel.
    if "pixel_ranges" not in state:
        array_range = state.pop("array_range", [0.0, 1.0])
        state["pixel_ranges"] = {"integer": array_range, "float": array_range}
        state |= {"pixel_spans": {"display": None}, "scales_each_file": True}
    later = {"margin": 0, "ct_limits": None, "scales_each_file": False, "literal_pixels": True}
    return later | state


def _upgrade_backbone(state: Record) -> Record:
    later: Record = {"interpolation": "bicubic", "fill": None, "layers": {}}
    if "architecture" in state:  # timm
        later |= {"layers": {"mode": "RGB"}, "tag": None, "config": None}
    elif "pooler" in state:  # Hugging Face
        later |= {"layers": {"mode": "RGB", "class_token": True, "unmask": False}}
    elif "config" in state:  # open_clip
        later |= {"measured_prompts": False}
    return later | state
