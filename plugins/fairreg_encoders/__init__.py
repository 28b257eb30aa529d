"""The bundled encoders."""

from fairreg import Spec, hookimpl


@hookimpl
def fairreg_encoders() -> list[Spec]:
    entries = [
        ("auto", "auto:AutoEncoder", "mlp for tables; a pretrained backbone or CLIP for images"),
        ("fast", "auto:FastEncoder", "As auto, but a part of DINOv2-small on smaller images"),
        ("identity", "tables:IdentityEncoder", "A table, imputed, scaled and one-hot encoded"),
        ("mlp", "tables:MLPEncoder", "The same, then layers of 256 and 128"),
        ("cnn", "cnn:CNNEncoder", "A small network trained from scratch; no download"),
        ("timm", "timm_models:TimmEncoder", "timm:NAME, any timm model"),
        ("hf", "hf_models:HuggingFaceEncoder", "hf:NAME, any Hugging Face image model"),
        ("clip", "clip.encoder:CLIPEncoder", "clip:ARCH/WEIGHTS or clip:hf-hub:REPO, by open_clip"),
    ]
    return [
        *(Spec(name, f"{__name__}.{target}", summary) for name, target, summary in entries),
        Spec("volume", "fairreg:VolumeEncoder", "volume:ENCODER, an image encoder over slices"),
    ]
