"""The plain classifier, and the simple methods that are hard to beat."""

from fairreg import Spec, hookimpl


@hookimpl
def fairreg_debiasers() -> list[Spec]:
    entries = [
        ("erm", "erm:ERMClassifier", "Plain training, with no mitigation"),
        ("boosting", "boosting:BoostingClassifier", "Boosted trees, with no mitigation"),
        ("reweight", "reweight:ReweightClassifier", "Balancing by weights or resampling"),
        ("group-dro", "group_dro:GroupDROClassifier", "Minimises the worst cell's loss"),
        ("jtt", "jtt:JTTClassifier", "Trains again, repeating the errors"),
        ("br-net", "br_net:BRNetClassifier", "Decorrelates features from attributes"),
        ("dfr", "dfr:DFRClassifier", "Refits the head on balanced rows"),
        ("leace", "leace:LEACEClassifier", "Erases attributes linearly"),
        ("fair-probe", "fair_probe:FairProbeClassifier", "Convex probe with equal mean scores"),
    ]
    return [Spec(name, f"{__name__}.{target}", summary) for name, target, summary in entries]
