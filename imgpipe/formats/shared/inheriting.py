"""Makes an output of its input's kind, in format and in coding, unless something says otherwise."""

from typing import NamedTuple

from imgpipe.formats import BY_NAME
from imgpipe.formats.shared.base import EncodeOptions, Format, Input
from imgpipe.formats.shared.coding import LOSSLESS, Coding
from imgpipe.graph.content import Content
from imgpipe.graph.types import UINT8, DType, Shape
from imgpipe.messages.errors import UsageError

# These are lossy after any lossy input, and others only after their own kind.
_FOR_THE_WEB = ("webp", "avif")
# A filter may hide the faults of a poor input, as shrinking does, and the output should not bring them back.
_LEAST_QUALITY = 75
_QUICKEST_COMPRESSION = 1


class FileContent(NamedTuple):
    """Describes what one file has to hold."""

    shape: Shape
    dtype: DType
    has_alpha: bool
    content: Content
    is_black_and_white: bool
    """Whether each value is sure to be 0 or 255, and comes from an input of one bit."""


def may_lose(result: FileContent, asked: EncodeOptions, *, is_pipe: bool) -> bool:
    """Tells whether a result may be coded with a loss. Numbers and masks may not, nor what another program reads."""
    is_wanted = not is_pipe if asked.quality is None else asked.quality != LOSSLESS
    return is_wanted and result.content is Content.PICTURE


def extension_for(source: Input, own: str, result: FileContent, *, is_lossy: bool, is_stream: bool) -> str:
    """Chooses the format if none is asked for: the input's, whose extension was `own`, or else a lossless one."""
    kind, shape, dtype = source.format, result.shape, result.dtype
    usual = kind.inherited_extension(own, shape, dtype)
    if not kind.picture:
        return usual
    if result.is_black_and_white and kind.name == "pnm" and own != "pnm":
        return "pbm"
    would_lose = source.metadata.coding.quality is not None or (kind.name == "gif" and shape.channels > 1)
    alike = [own, usual] if own in kind.extensions else [usual]
    choices = [*([] if would_lose and not is_lossy else alike), "png", *([] if is_stream else ["tiff"])]
    holding = (ext for ext in choices if not BY_NAME[ext].objection(ext, shape, dtype, result.has_alpha))
    return next(holding, usual)


def coding_for(
    chosen: Format, source: Input, result: FileContent, asked: EncodeOptions, *, is_lossy: bool
) -> tuple[EncodeOptions, Coding]:
    """Fills in the options that were not given, and says what else the file takes over from its input."""
    own, options = source.metadata.coding, asked
    coding = Coding(is_one_bit=own.is_one_bit and result.shape.channels == 1 and result.content is not Content.CLASSES)
    if asked.quality == LOSSLESS:
        if chosen.name == "jpeg":
            raise UsageError("JPEG cannot be lossless; write .png, .webp or .jxl, or give --quality 100")
        options = asked._replace(quality=None)
    elif asked.quality is None and own.quality is not None:
        if chosen.name == "jpeg" and not (is_lossy and source.format.name == "jpeg"):
            from imgpipe.formats.jpeg.encode import USUAL_QUALITY

            options = asked._replace(quality=max(own.quality, USUAL_QUALITY))
        elif is_lossy and (chosen.name in _FOR_THE_WEB or (chosen is source.format and result.dtype == UINT8)):
            # In AVIF, 100 is lossless.
            most = 99 if chosen.name == "avif" else 100
            options = asked._replace(quality=min(max(own.quality, _LEAST_QUALITY), most))
            coding = coding._replace(chroma=own.chroma)
    if chosen.name == "tiff" and own.is_compressed and asked.compression is None:
        options = options._replace(compression=_QUICKEST_COMPRESSION)
        coding = coding._replace(is_predicted=own.is_predicted)
    return options._replace(sidecar=True) if own.has_sidecar else options, coding
