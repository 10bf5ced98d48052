"""Checks a job against what a video leaves unsaid: its fields, and the matrix of its colours."""

from imgpipe.graph.nodes import Need, Node, ordered
from imgpipe.graph.packing import Packing
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.graph.types import Y
from imgpipe.messages.errors import UsageError
from imgpipe.messages.notes import note
from imgpipe.pipeline.compose import Composed

# Players take frames that are wider or taller than standard television's for BT.709.
_FIRST_HD_WIDTH, _MOST_SD_ROWS = 1280, 576
_DEINTERLACING = "deinterlace it first, as with ffmpeg -vf yadif, or if they show one moment with -vf setfield=prog"


def check_fields(read: Packing | None, written: Packing | None, composed: Composed) -> None:
    """Refuses whatever would blend the two moments of interlaced video, or give one the colours of the other."""
    if not (read and read.is_interlaced):
        return
    placement, images = composed.provenance.placement, composed.luma or composed.images
    slant, down = placement.matrix[1, :2].tolist()
    keeps_detail = Keeps.DETAIL in composed.provenance.kept
    if not keeps_detail and (slant or abs(down) != 1 or _mixes_rows(images[0].node, images[-1].node)):
        raise _mixing("resampling or filtering across its rows would mix its fields")
    # With --planes, rows of U and V only move. They stay in their fields if rows of Y move in fours.
    if read.apart and read.has_chroma_by_fields and (placement.first_row is None or placement.affine[5] % 4):
        raise UsageError("the video is interlaced, and this move would swap its fields' U and V; leave out --planes")
    if written and placement.first_row is None:
        if written.format.chroma != (1, 1) and written.channels > 1:
            raise _mixing(f"its fields are no longer rows, so {written.name} would mix their colours")
        note("fields", f"the video is interlaced, and its fields are no longer rows; {_DEINTERLACING}")


def _mixing(cause: str) -> UsageError:
    return UsageError(f"the video is interlaced, and {cause}; {_DEINTERLACING}")


def _mixes_rows(first: Node, last: Node) -> bool:
    """Tells whether a row of `last` is made from both even and odd rows of `first`.

    What sums up all rows, such as a frame's range, does not count.
    """
    middle, unpacking = last.shape.height // 2, set(ordered(first))
    needs, parities = [Need.along(last, Y, (middle, middle + 1))], set[int]()
    seen = set(needs)
    for need in needs:
        if need.node not in unpacking:
            for inner in need.node.needs(need.axis, need.span):
                is_summary = inner.node.shape[inner.axis] == 1
                if not is_summary and inner not in seen:
                    seen.add(inner)
                    needs.append(inner)
        elif need.node.shape.height == first.shape.height:
            parities |= {row % 2 for row in range(*dict(need.box).get(Y, (0, first.shape.height)))}
    return len(parities) > 1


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
