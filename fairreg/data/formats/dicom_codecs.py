"""A pydicom plugin that decodes, with imagecodecs, the compressed images that Pillow cannot.

Of pydicom's own plugins for lossless JPEG, pylibjpeg-libjpeg is GPL, and GDCM refuses 12-bit lossy
JPEG and aborts the whole process on some damaged files. Importing this module registers it.
"""

from importlib.util import find_spec

from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)
_END_OF_IMAGE = b"\xff\xd9"

# pydicom looks for these two names in a plugin.
DECODER_DEPENDENCIES = dict.fromkeys(
    (*_JPEG, *_JPEG_LS, *_JPEG_2000), ("imagecodecs, from fairreg's dicom extra",)
)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES and find_spec("imagecodecs") is not None


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytes:
    """Return one frame's samples, and tell `runner` how they are laid out."""
    import imagecodecs

    # libjpeg fills the rest of a truncated image with grey, and reports nothing.
    if _END_OF_IMAGE not in stream:
        raise ValueError("the compressed image is cut short.")
    if runner.transfer_syntax in _JPEG_2000:
        frame = imagecodecs.jpeg2k_decode(stream)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in _JPEG_LS:
        frame = imagecodecs.jpegls_decode(stream)
        # pydicom finds the sign bit by the stream's precision, which some encoders round up to 16.
        precision = min(runner.get_option("jls_precision"), runner.bits_stored)
        runner.set_option("jls_precision", precision)
    else:
        # One colour space on both sides means no conversion, which is pydicom's job.
        space = "RGB" if runner.samples_per_pixel == 3 else "GRAYSCALE"
        frame = imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)
    runner.set_option("bits_allocated", 8 * frame.itemsize)
    runner.set_option("planar_configuration", 0)
    return bytes(frame.tobytes())


# It is tried last, so a file that another plugin reads keeps its pixels.
for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin("fairreg", (__name__, decode_frame.__name__))
