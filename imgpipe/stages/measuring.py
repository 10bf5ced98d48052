"""Declares `stats`, which gives a table of numbers in the place of an image. `methods/tallies/` works them out."""

from typing import Annotated, Literal

from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit import kinds, missing
from imgpipe.toolkit.declare import IN_PLACE, Effective, Reads, stage
from imgpipe.toolkit.image import Image

FAMILY = "Objects and measurements"

_FOR_SHAPE = Effective(lambda given: given["shape"], "without --shape", implies=("shape", True))


@stage("--percentile 1,50,99", table=IN_PLACE, prints=True, reads=Reads.OWN)
def stats(
    image: Image,
    *,
    percentile: Annotated[tuple[float, ...] | None, kinds.NUMBERS, "Also give these, as NumPy does."] = None,
    histogram: Annotated[
        int | None, kinds.STEP, "Instead, count so many equal bins over the values. Whole numbers get whole edges."
    ] = None,
    by: Annotated[
        Image | None, kinds.OPERAND, "Measure each label but 0 of this file or (branch), with its centroid and box."
    ] = None,
    shape: Annotated[bool, "With --by, also give each object's sum, size, outline, roundness and axes."] = False,
    spacing: Annotated[kinds.Microns, _FOR_SHAPE] = None,
    per: Annotated[
        Literal["frame", "stack"] | None, "What a row covers. Default: a frame, or with --by each object whole."
    ] = None,
) -> Image:
    """Print the count, least, greatest, mean and standard deviation of each frame and channel, as CSV.

    It ends a chain, and takes the values before they are rounded. NaN and nodata count as missing, std divides by the
    count, and alpha is the last channel. A batch gives one table; -o FILE.csv saves it.
    """
    from imgpipe.stages.methods.tallies import frames, objects

    if sum(each is not None for each in (percentile, histogram, by)) > 1:
        raise UsageError("give only one of --percentile, --histogram and --by")
    if percentile and len(percentile) > limits.PERCENTILES:
        raise UsageError(f"{len(percentile)} percentiles are past the limit of {limits.PERCENTILES}; see --histogram")
    if histogram and histogram > limits.HISTOGRAM_BINS:
        raise UsageError(f"{histogram} bins are past the limit of {limits.HISTOGRAM_BINS}")
    if by is not None and not isinstance(by, Image):
        raise UsageError("--by takes a file or a branch, as in --by '(threshold | label)'")
    if shape and by is None:
        raise UsageError("--shape measures objects; name their labels, as in --by '(threshold | label)'")
    values = missing.with_nan(image)
    if by is not None:
        return image._replace(table=objects.table(values, by, per, spacing, has_shape=shape))
    if histogram:
        return image._replace(table=frames.histogram(values, histogram, per == "stack"))
    return image._replace(table=frames.table(values, tuple(dict.fromkeys(percentile or ())), per == "stack"))
