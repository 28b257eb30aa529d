"""The verdict on several findings, and what a change of model does to them, in plain words."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fairreg.auditing import caveats, description, findings, names, pair_findings
from fairreg.auditing.multilabel.results import FindingsResults, PairedFindingsResults
from fairreg.auditing.results import AuditResults, PairedResults
from fairreg.data.targets import FEWEST_CASES
from fairreg.errors import preview

N_LEADING = 3  # The findings that the first screen spells out.


def gathered(said: Mapping[Any, Iterable[str]]) -> list[str]:
    """Each finding's sentences under its name. Those that differ only in numbers are said once."""
    alike: dict[str, dict[Any, str]] = {}
    for name, sentences in said.items():
        for sentence in sentences:
            alike.setdefault(re.sub(r"[-\d.,]+", "", sentence), {}).setdefault(name, sentence)
    merged = []
    for by_name in alike.values():
        (first, sentence), *others = by_name.items()
        likewise = f" Likewise for {_listed(name for name, _ in others)}." * bool(others)
        merged.append(f"{first}: {sentence}{likewise}")
    return merged


def alerts(found: FindingsResults, model: str = "The model") -> list[str]:
    """Signs that the numbers do not mean what they seem to."""
    return gathered({name: findings.alerts(own, model) for name, own in found.judged.items()})


def headline(found: FindingsResults) -> list[str]:
    """The verdict, the clearest harms, and the findings that are too rare."""
    harms, tested = _harms(found), [name for name, own in found.judged.items() if own.n_tests]
    doubtful = [name for name, own in found.judged.items() if findings.alerts(own)]
    cleared = [name for name in tested if name not in doubtful]
    if not tested and not any(own.model.decides_alike for own in found.judged.values()):
        return [findings.nothing_to_compare(found.sample)]
    if harms:
        said = [
            f"Groups differ beyond sampling noise{findings.within(found.sample)} in {len(harms)} "
            f"of {len(found.judged)} findings: {_listed(harms)}.",
            *(f"{name}: {sentences[0]}" for name, sentences in list(harms.items())[:N_LEADING]),
        ]
    elif not cleared:
        said = [findings.NO_VERDICT]
    else:
        commonest = max(cleared, key=found.cases.__getitem__)
        which = f"any of {len(cleared)} findings" if len(cleared) > 1 else cleared[0]
        opening = f"No verdict on {_listed(doubtful)}. Otherwise, no" if doubtful else "No"
        said = [
            f"{opening} difference in errors between groups{findings.within(found.sample)} exceeds "
            f"sampling noise, in {which}.",
            *(
                f"{commonest}, the commonest finding: {sentence}"
                for sentence in caveats.gap_still_possible(found.judged[commonest])
            ),
        ]
    return [*said[:2], *_prevalence(found), *said[2:], *rarity(found)]


def _prevalence(found: FindingsResults) -> list[str]:
    """The findings whose prevalence differs between groups, and whether calibration holds."""
    states = {
        name: {findings.calibration(own, each.attribute) for each in own.prevalences}
        for name, own in found.judged.items()
        if own.prevalences
    }
    if not states:
        return []
    by_state: dict[str, list[Any]] = {}
    for name, own in states.items():
        worst = next(state for state in findings.CALIBRATION if state in own)
        by_state.setdefault(worst, []).append(name)
    said = [f"Calibration {state} for {preview(which)}." for state, which in by_state.items()]
    opening = f"The groups differ in the prevalence of {preview(states)}."
    return [" ".join([opening, *said, findings.CONFLICT])]


def details(found: FindingsResults) -> list[str]:
    """The harms that the headline leaves out, and what the audit could not see."""
    harms = [
        f"{name}: {sentence}"
        for place, (name, sentences) in enumerate(_harms(found).items())
        for sentence in sentences[place < N_LEADING :]
    ]
    return harms + gathered({name: caveats.of_audit(own) for name, own in found.judged.items()})


def rarity(found: FindingsResults) -> list[str]:
    """Name the findings in which only a gross gap could show, and those without any audit."""
    rare = [f"{name} ({found.cases[name]:,})" for name in found.too_rare if name in found.judged]
    absent = [name for name in found.cases if name not in found.judged]
    said = {
        f"Too rare to show any but a gross gap, with under {FEWEST_CASES} cases or under "
        f"{FEWEST_CASES} others (cases in brackets)": rare,
        "Too rare to audit, for lack of cases or of other rows": absent,
        "Not tested, since no two groups have labels to compare": [
            name
            for name, own in found.judged.items()
            if not (own.n_tests or own.model.decides_alike)
        ],
        "Not audited in a group that has no labels for it": [
            f"{name} ({each.name} {names.quoted(label)})"
            for name, own in found.judged.items()
            for each, labelled in zip(
                found.sample.attributes.each(), own.sample.attributes.values, strict=True
            )
            for label in each.labels
            if label not in labelled
        ],
    }
    return [f"{reason}: {_listed(listed)}." for reason, listed in said.items() if listed]


def facts(found: FindingsResults) -> dict[str, str]:
    """Which model, which findings, which thresholds, on whom, and how it does overall."""
    overall = found.overall
    missed = (overall["positives"] * (1 - overall["tpr"])).sum()
    alarms = ((overall["n"] - overall["positives"]) * overall["fpr"]).sum()
    common = overall.drop(list(found.too_rare), errors="ignore")["auc"].dropna()
    auc = f". Mean AUC {common.mean():.3f} in the {len(common)} that are not too rare"
    return {
        "Model": found.subject.model or "Not named",
        "Findings": _findings(found),
        "Decision": decision_rule(found),
        "Compared": description.cohort(found.sample),
        "Overall": f"Over all findings, {missed:,.0f} of {overall['positives'].sum():,} cases are "
        f"missed, with {alarms:,.0f} false alarms{auc * bool(len(common))}",
    }


def pair_facts(found: PairedFindingsResults, titles: tuple[str, str]) -> dict[str, str]:
    """The same for two models, which `titles` tell apart."""
    models = {
        title: ". ".join(filter(None, [own.subject.model, decision_rule(own)]))
        for title, own in zip(titles, (found.before, found.after), strict=True)
    }
    compared = description.cohort(found.before.sample)
    return {**models, "Findings": _findings(found.before), "Compared": compared}


def decision_rule(found: FindingsResults) -> str:
    models = [own.model for own in found.judged.values()]
    if len(rules := set(map(description.decision_rule, models))) == 1:
        return rules.pop()
    origins = dict.fromkeys(
        "taken from scores of only two values"
        if model.threshold is None
        else description.threshold_origin(model)
        for model in sorted(models, key=lambda model: model.threshold is None)
    )
    return f"Flagged at each finding's own threshold, {', or '.join(origins)}"


def methods(found: FindingsResults) -> str:
    """A paragraph that a paper can quote."""
    own = next(iter(found.judged.values()))
    what = f"the model's {len(found.judged)} findings, each on the rows where its label is known,"
    return " ".join([
        description.design(found.sample, what),
        description.estimation(own, decision_rule(found)),
        description.inference(own.n_boot, found.n_tests),
    ])  # fmt: skip


def pair_methods(found: PairedFindingsResults) -> str:
    """The same for two models."""
    return f"{methods(found.before)} {description.paired(decision_rule(found.after))}"


def pair_alerts(found: PairedFindingsResults) -> list[str]:
    return gathered({name: pair_findings.alerts(own) for name, own in found.judged.items()})


def pair_headline(found: PairedFindingsResults) -> list[str]:
    """Where more cases are missed and who bears it, and then where gaps change."""
    lost = {name: _most_lost(own) for name, own in found.judged.items()}
    harmed = sorted(filter(lost.get, lost), key=lost.__getitem__, reverse=True)
    said = [_totals(found)]
    if harmed:
        said.append(f"Clearly more cases are missed, overall or in a group, of {_listed(harmed)}.")
        said += [f"{n}: {pair_findings.harm(found.judged[n])[0]}" for n in harmed[:N_LEADING]]
    else:
        said.append("In no finding or group do missed cases rise by more than sampling noise.")
    changed = {name: pair_findings.clear_changes(own) for name, own in found.judged.items()}
    gaps = [f"{name}: {sentences[0]}" for name, sentences in changed.items() if sentences]
    steady = "No gap in errors between groups changes by more than sampling noise."
    if undecided := [
        name
        for name, own in found.judged.items()
        if own.before.model.decides_alike or own.after.model.decides_alike
    ]:
        steady = f"{_listed(undecided)}: {pair_findings.NOT_COMPARABLE}" + (
            " No other gap changes by more than sampling noise." * (len(undecided) < len(changed))
        )
    return [*said, *(gaps or [steady]), *rarity(found.before)]


def _totals(found: PairedFindingsResults) -> str:
    before, after = found.before.overall, found.after.overall
    missed = [(own["positives"] * (1 - own["tpr"])).sum() for own in (before, after)]
    alarms = [((own["n"] - own["positives"]) * own["fpr"]).sum() for own in (before, after)]
    return (
        f"Over all findings, missed cases go from {missed[0]:,.0f} to {missed[1]:,.0f} of "
        f"{before['positives'].sum():,}, and false alarms from {alarms[0]:,.0f} to "
        f"{alarms[1]:,.0f}."
    )


def _most_lost(found: PairedResults) -> float:
    """The most cases that all rows, or one group, clearly lose."""
    lost = found.groups.query("sensitivity_clear and sensitivity_change < 0")
    return float(pair_findings.more_missed(lost).to_numpy().max(initial=0))


def _harms(found: FindingsResults) -> dict[Any, list[str]]:
    """Findings with more missed cases in some group come first, and then the commoner ones."""

    def urgency(item: tuple[Any, AuditResults]) -> tuple[bool, int]:
        return any(d.test == "tpr" for d in item[1].disparities), found.cases[item[0]]

    ranked = sorted(found.judged.items(), key=urgency, reverse=True)
    return {name: harms for name, own in ranked if (harms := findings.harms(own))}


def _findings(found: FindingsResults) -> str:
    return f"{len(found.cases)}: {preview(found.cases, 20)}"


def _listed(words: Iterable[Any]) -> str:
    return names.listed(map(str, words))
