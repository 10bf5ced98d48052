"""Picture formats, each through the library that gets it right."""

from typing import Any, NamedTuple

from imgpipe import limits
from imgpipe.errors import DataError
from imgpipe.graph.types import Array


class Picture(NamedTuple):
    """`pixels` is (N, H, W, C). `metadata` may have icc, dpi, durations (ms) and loop (plays; 0 is endless)."""

    pixels: Array
    has_alpha: bool
    metadata: dict[str, Any]
    lossy: bool = False


class Budget(NamedTuple):
    """Refuses a picture before it is decoded."""

    file_bytes: int
    max_pixels: int | None

    def check(self, pixels: int) -> None:
        most = self.max_pixels or limits.DECODED_PIXELS
        if pixels > most:
            raise DataError(f"claims {pixels} pixels, past the limit of {most}; if that is real, raise --max-pixels")
        if self.max_pixels is None and pixels > max(10**8, 10**4 * self.file_bytes):
            raise DataError(
                f"claims {pixels} pixels in only {self.file_bytes} bytes; if that is real, give --max-pixels"
            )


def different_sizes() -> DataError:
    return DataError("has pages of different sizes or types; split it into one file for each, with tiffsplit for one")
