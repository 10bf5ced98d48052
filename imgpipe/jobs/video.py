"""Checks a job against what a video leaves unsaid: its fields, and the matrix of its colours."""

from imgpipe.formats.shared.base import Input
from imgpipe.graph.packing import Packing
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.messages.errors import UsageError
from imgpipe.messages.notes import note

# Players take frames that are wider or taller than standard television's for BT.709.
_FIRST_HD_WIDTH, _MOST_SD_ROWS = 1280, 576


def check_fields(source: Input, provenance: Provenance) -> None:
    """Refuses to resample the rows of interlaced video, which would blend two moments into each."""
    if not {"It", "Ib", "Im"} & set(source.metadata.video) or Keeps.DETAIL in provenance.kept:
        return
    remedy = "deinterlace it first, as with ffmpeg -vf yadif"
    slant, down = provenance.placement.matrix[1, :2].tolist()
    if slant or abs(down) != 1:
        raise UsageError(f"the video is interlaced, and resampling its rows would mix its fields; {remedy}")
    note("interlaced", f"the video is interlaced, and a filter across rows mixes its fields; {remedy}")


def note_matrix(read: Packing | None, written: Packing | None, provenance: Provenance) -> None:
    """Notes raw HD video that was taken for BT.601, in a job with no --yuv. From YUV to YUV, linear work cancels it."""
    reads, writes = (bool(each and each.format.is_yuv and not each.luma) for each in (read, written))
    is_linear = Keeps.MIXTURES in provenance.kept and provenance.channels_stay
    cancels = reads and writes and (is_linear or bool(written and written.apart))
    has_colour = provenance.after.channels > 1
    guessed = read if reads else written if writes and has_colour else None
    is_hd = guessed is not None and (guessed.width >= _FIRST_HD_WIDTH or guessed.height > _MOST_SD_ROWS)
    if is_hd and not cancels and guessed and guessed.matrix in ("bt601", "jpeg"):
        note(
            "matrix",
            "took HD video for BT.601, which changes the result; give --yuv bt709 as is usual for HD, or --yuv bt601",
        )
