"""Chooses a result's format when none is asked for, and refuses names that promise one that imgpipe cannot write."""

from imgpipe.formats import BY_NAME, raw
from imgpipe.formats.index import ENTRIES
from imgpipe.formats.shared.base import Format, Input, extension
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.graph.types import FRAME, DType, Shape
from imgpipe.messages.errors import UsageError, suggest
from imgpipe.messages.notes import note

PRINTED = "txt"

_FOREIGN = frozenset(
    """
    nii nrrd dcm dicom mat nc pt pth pkl parquet xlsx xls json
    mif coe vmem mp4 m4v mkv mov avi webm mpg mpeg wmv flv h264 h265 hevc mjpg mjpeg wav
    heic heif jpx exr hdr tga ico psd dds qoi pcx dpx svg pdf eps ps
    dng cr2 cr3 nef arw raf orf rw2 gz bz2 xz zst zip 7z tar
    """.split()  # noqa: SIM905
)


def check_name(path: str, asked: str | None) -> None:
    """Refuses an output whose extension promises a format that we cannot write, such as .mp4.

    It is for names whose extension is none of our formats'. If a format was `asked` for, there is only a note.
    """
    ext = extension(path)
    if asked and ext in _FOREIGN:
        note("extension", f"{path} will hold {BY_NAME[asked].name} data, whatever .{ext} promises; rename it")
    elif ext in _FOREIGN:
        raise UsageError(f"cannot write .{ext} files; write .npy or .tiff and convert that, or give --format")


def refuse_unknown(path: str, source: Input) -> None:
    """Refuses an output whose extension is unknown, unless the input is raw: raw pixels may go under any name."""
    if source.format is not raw.FORMAT:
        known = [each.extensions[0] for each in ENTRIES]
        raise UsageError(f"unknown extension .{extension(path)}; give --format, or {suggest(extension(path), known)}")


def sent_together(shape: Shape, metadata: Metadata) -> Shape:
    """Gives the shape of one file of a stream. Frames that came as pictures of their own leave as such."""
    return shape.resized(FRAME, 1) if metadata.concatenated else shape


def check_results_in_stream(chosen: Format, results: int) -> None:
    """Refuses to send several results down a stream of pictures or of video, where they would pass for frames."""
    if results > 1 and (chosen.picture or chosen.is_for_viewing):
        raise UsageError(
            f"a {chosen.name.upper()} stream cannot tell {results} results from frames; choose one with --axis, "
            "combine them with --magnitude, or give -o DIR/ or --format npy"
        )


def for_stream(ext: str, source: Input, shape: Shape, dtype: DType) -> str:
    """Gives the extension of what goes down a pipe: the inherited `ext`, or else "npy".

    A pipe takes one file, so an inherited picture format gives way if it cannot hold the result.
    """
    chosen = BY_NAME[ext]
    if not chosen.picture:
        return ext
    check_results_in_stream(chosen, shape.results)
    if not chosen.objection(ext, sent_together(shape, source.metadata), dtype):
        return ext
    note("stream", f"{chosen.name.upper()} cannot hold {shape} of {dtype}, so it goes out as .npy; give --format or -o")
    return "npy"
