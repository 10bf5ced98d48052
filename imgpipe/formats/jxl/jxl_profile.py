"""Asks libjxl for a JPEG XL's colour profile, which is entropy-coded in its stream. imagecodecs has no call for it."""

import ctypes
import importlib

# From jxl/decode.h. A status of 0 is success.
_COLOUR_ENCODING_EVENT = 0x100
_OF_DECODED_PIXELS = 1
# Before 0.9, the calls for a profile took one more argument.
_LEAST_VERSION = 9_000
_MOST_BYTES = 1 << 24


def profile_of(data: bytes) -> bytes | None:
    """Gives the ICC profile of the pixels as they are decoded. None if the library's own functions are out of reach."""
    library = ctypes.CDLL(importlib.import_module("imagecodecs._jpegxl").__file__)
    if not hasattr(library, "JxlDecoderVersion") or library.JxlDecoderVersion() < _LEAST_VERSION:
        return None
    library.JxlDecoderCreate.restype = ctypes.c_void_p
    decoder, size = ctypes.c_void_p(library.JxlDecoderCreate(None)), ctypes.c_size_t()
    if not decoder:
        raise MemoryError
    try:
        library.JxlDecoderSubscribeEvents(decoder, _COLOUR_ENCODING_EVENT)
        library.JxlDecoderSetInput(decoder, data, ctypes.c_size_t(len(data)))
        if library.JxlDecoderProcessInput(decoder) != _COLOUR_ENCODING_EVENT:
            return None
        if library.JxlDecoderGetICCProfileSize(decoder, _OF_DECODED_PIXELS, ctypes.byref(size)):
            return None
        if not 0 < size.value <= _MOST_BYTES:
            return None
        profile = ctypes.create_string_buffer(size.value)
        status = library.JxlDecoderGetColorAsICCProfile(decoder, _OF_DECODED_PIXELS, profile, size)
        return None if status else profile.raw
    finally:
        library.JxlDecoderDestroy(decoder)
