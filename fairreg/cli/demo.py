"""``fairreg demo``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fairreg import benchmark, registry
from fairreg._utils.outputs import publishing
from fairreg.cli import compare
from fairreg.cli.destinations import claim_folder
from fairreg.cli.output import say

if TYPE_CHECKING:
    from fairreg.datasets import Dataset

FILES = ("audit.html", "repair.fairreg", "check.html")
DEFAULT_FOLDER = Path("out/demo")
QUICK = {"epochs": 8}
N_FINDINGS = 4  # The pages have them all.


def demo(
    out: Annotated[Path | None, Option(help=f"The folder; {DEFAULT_FOLDER} by default.")] = None,
) -> None:
    """Audit, repair and check a model on generated images, then compare methods. No downloads."""
    claim_folder(out, benchmark.COMMAND, benchmark.FILES, default=DEFAULT_FOLDER)
    out = claim_folder(out, "demo", FILES, default=DEFAULT_FOLDER, report=FILES[0])
    from fairreg.benchmark.config import compare_dataset
    from fairreg.datasets import make_shortcut_images

    print("Training on synthetic images: sex, age and site leave marks that hint at the label.")
    data = make_shortcut_images(9000)
    training, validation, new = (data.take(range(k, k + 3000)) for k in (0, 3000, 6000))
    with publishing(out, "demo", FILES[0]) as staging:
        _audit_repair_check(training, validation, new, staging)
        say("\n4. If you can retrain, compare methods")
        study = compare_dataset(
            training,
            out=out,
            title="Demo on synthetic images",
            methods=["erm", "frp", "fcro"],
            encoder="cnn",
            settings=QUICK,
            cv=3,
            seeds=1,
        )
    compare.show_study(study, out)
    say(f"Wrote {', '.join(str(out / name) for name in FILES)}")


def _audit_repair_check(
    training: "Dataset", validation: "Dataset", new: "Dataset", out: Path
) -> None:
    from fairreg.auditing import audit, audit_pair
    from fairreg.repair.score_repair import ScoreRepair

    model = registry.create("erm", encoder="cnn", verbose=False, random_state=0, **QUICK)
    model.fit(training.X, training.y)
    scores, new_scores = (model.predict_proba(rows.X)[:, 1] for rows in (validation, new))
    who: dict[str, Any] = {"sensitive_features": validation.sensitive_features}
    new_who: dict[str, Any] = {"sensitive_features": new.sensitive_features}

    first = audit(validation.y, scores, **who, model_name="A small CNN", target_name="lesion")
    first.to_html(out / "audit.html")
    _tell("1. Audit the model", first.findings())

    repair = ScoreRepair().fit(scores, validation.y, **who)
    repair.save(out / "repair.fairreg")
    _tell("2. Repair its scores", repair.findings_)

    repaired = repair.predict_proba(new_scores, **new_who)[:, 1]
    change = audit_pair(
        new.y,
        new_scores,
        repaired,
        **new_who,
        threshold=(first.threshold, repair.threshold_),
        threshold_origin="set on the earlier patients, to flag as many as have the finding",
        model_names=("A small CNN", "The same, repaired"),
        target_name="lesion",
    )
    change.to_html(out / "check.html")
    _tell("3. Check the repair on new patients", change.findings())


def _tell(step: str, findings: list[str]) -> None:
    say(f"\n{step}", *findings[:N_FINDINGS])
