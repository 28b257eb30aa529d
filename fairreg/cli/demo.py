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
IN_USE = "The model in use"
N_FINDINGS = 4  # The pages have them all.


def demo(
    out: Annotated[Path | None, Option(help=f"The folder; {DEFAULT_FOLDER} by default.")] = None,
) -> None:
    """Audit a model on generated images, beat it, and compare methods. No downloads."""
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

    settings = {"verbose": False, "random_state": 0}
    in_use = registry.create("erm", encoder="identity", **settings)
    in_use.fit(_few_pixels(training), training.y)
    today, new_today = (in_use.predict_proba(_few_pixels(rows)) for rows in (validation, new))
    who: dict[str, Any] = {"sensitive_features": validation.sensitive_features}
    new_who: dict[str, Any] = {"sensitive_features": new.sensitive_features}
    first = audit(
        validation.y, today[:, 1], **who, threshold=in_use.threshold_, model_name=IN_USE,
        target_name="lesion",
    )  # fmt: skip
    first.to_html(out / "audit.html")
    _tell("1. Audit the model in use, which reads only a few pixels", first.findings())

    cnn = registry.create("erm", encoder="cnn", **settings, **QUICK).fit(training.X, training.y)
    scores, new_scores = (cnn.predict_proba(rows.X) for rows in (validation, new))
    repair = ScoreRepair().fit(scores[:, 1], validation.y, **who, incumbent=in_use.decide(today))
    repair.save(out / "repair.fairreg")
    _tell("2. Learn better features with a small CNN, and repair its scores", repair.findings_)

    repaired = repair.predict_proba(new_scores[:, 1], **new_who)
    change = audit_pair(
        new.y,
        new_today[:, 1],
        repaired[:, 1],
        **new_who,
        threshold=(in_use.threshold_, repair.threshold_),
        threshold_origin="set on earlier patients",
        model_names=(IN_USE, "A small CNN, repaired"),
        target_name="lesion",
    )
    change.to_html(out / "check.html")
    _tell("3. Check it on new patients", change.findings())
    decisions = {
        IN_USE: in_use.decide(new_today),
        "Better features alone": cnn.decide(new_scores),
        "With the repair": repair.decide(repaired),
    }
    say("", *(_errors(name, new, decided) for name, decided in decisions.items()))


def _few_pixels(rows: "Dataset") -> Any:
    """Poor features: they catch the marks at an image's edges, and little of its lesion."""
    return rows.X[:, ::5, ::5].reshape(len(rows), -1)


def _errors(name: str, rows: "Dataset", decided: Any) -> str:
    """One line for each step, which shows what the features gain and what the repair does."""
    from fairreg.metrics import delta_ed

    attributes: Any = rows.sensitive_features
    gaps = [delta_ed(rows.y, decided, sensitive_features=attributes[each]) for each in attributes]
    return (
        f"{name}: {(rows.y > decided).sum()} missed cases, {(rows.y < decided).sum()} false "
        f"alarms, and a gap of {sum(gaps) / len(gaps):.3f}."
    )


def _tell(step: str, findings: list[str]) -> None:
    say(f"\n{step}", *findings[:N_FINDINGS])
