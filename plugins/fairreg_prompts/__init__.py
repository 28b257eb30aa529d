"""The CLIP methods that FRP is compared with."""

from fairreg import Spec, hookimpl


@hookimpl
def fairreg_debiasers() -> list[Spec]:
    return [
        Spec("clip", "fairreg_prompts.zero_shot:CLIPClassifier", "Zero-shot CLIP"),
        Spec("coop", "fairreg_prompts.coop:CoOpClassifier", "One learned context"),
        Spec("cocoop", "fairreg_prompts.coop:CoCoOpClassifier", "A context for each image"),
        Spec("vpt", "fairreg_prompts.vpt:VPTClassifier", "Visual prompt tuning"),
        Spec("maple", "fairreg_prompts.maple:MaPLeClassifier", "Coupled prompts in both towers"),
        Spec(
            "fairclip",
            "fairreg_prompts.fairclip:FairCLIPClassifier",
            "Fine-tuned CLIP with a Sinkhorn penalty",
        ),
    ]
