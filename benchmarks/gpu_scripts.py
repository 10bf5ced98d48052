"""Does one heavy job in a few untuned lines of CuPy or cuCIM, as a user would: gpu_scripts.py JOB INPUT OUTPUT"""

import math
import os
import sys
from pathlib import Path
from typing import Any

import cupy
import tifffile
from cupyx.scipy import ndimage

THREADS = len(os.sched_getaffinity(0))
COLUMNS = ("label", "area", "bbox", "centroid", *(f"intensity_{each}" for each in ("min", "max", "mean", "std")))


def load(path: str | Path) -> Any:
    return cupy.asarray(tifffile.imread(path, maxworkers=THREADS))


def save(path: str, values: Any, **options: Any) -> None:
    tifffile.imwrite(path, cupy.asnumpy(values), maxworkers=THREADS, **options)


def as_uint16(values: Any) -> Any:
    return cupy.clip(cupy.around(values), 0, 0xFFFF).astype(cupy.uint16)


def smoothed(values: Any, sigma: Any) -> Any:
    return ndimage.gaussian_filter(values, sigma, output=cupy.float32, mode="nearest", truncate=3)


def table(labels: Any, values: Any) -> Any:
    import pandas
    from cucim.skimage.measure import regionprops_table

    return pandas.DataFrame(
        {name: cupy.asnumpy(each) for name, each in regionprops_table(labels, values, COLUMNS).items()}
    )


def blobs(target: str) -> None:
    """Makes the volume that the jobs start from."""
    random = cupy.random.default_rng(0)
    field = ndimage.gaussian_filter(random.standard_normal((128, 2048, 2048), cupy.float32), 4)
    light = cupy.where(field > 1.3 * field.std(), cupy.float32(1000), cupy.float32(100))
    save(target, as_uint16(light + cupy.sqrt(light) * random.standard_normal(light.shape, cupy.float32)))


def deskew(source: str, target: str) -> None:
    backwards = cupy.eye(3)
    backwards[2, 0] = -1.5
    save(target, as_uint16(ndimage.affine_transform(load(source), backwards, output=cupy.float32, prefilter=False)))


def clipped(source: str, target: str) -> None:
    """Sorts each pixel's values once. Five rounds then drop what lies over 3 sigma from the median of the rest."""
    stack = load(source)
    result, ranks = cupy.empty(stack.shape[1:], cupy.float32), cupy.arange(len(stack))
    for top in range(0, stack.shape[1], 256):
        ordered = cupy.sort(cupy.moveaxis(stack[:, top : top + 256], 0, -1).astype(cupy.float32, "C"))
        first = cupy.zeros_like(ordered[..., :1], cupy.int32)
        end = first + len(stack)
        for rounds_left in range(5, -1, -1):
            inside, count = (first <= ranks) & (ranks < end), (end - first).astype(cupy.float32)
            mean = cupy.sum(ordered * inside, -1, keepdims=True) / count
            if rounds_left:
                reach = 3 * cupy.sqrt(cupy.sum(cupy.square(ordered - mean) * inside, -1, keepdims=True) / count)
                median = sum(cupy.take_along_axis(ordered, (first + end - odd) // 2, -1) for odd in (0, 1)) / 2
                first = cupy.maximum(first, cupy.sum(ordered < median - reach, -1, keepdims=True))
                end = cupy.minimum(end, cupy.sum(ordered <= median + reach, -1, keepdims=True))
        result[top : top + 256] = mean[..., 0]
    save(target, as_uint16(result))


def objects(source: str, target: str) -> None:
    stack = load(source)
    labels, _ = ndimage.label(smoothed(stack, (0, 2, 2)) > 500, cupy.ones((3, 3, 3)))
    table(labels, stack).to_csv(target, index=False)


def nuclei(source: str, target: str) -> None:
    from cucim.skimage.filters import threshold_otsu
    from cucim.skimage.measure import label
    from cucim.skimage.morphology import remove_small_objects

    for number, path in enumerate(sorted(Path(source).iterdir()) if os.path.isdir(source) else [Path(source)]):
        soft = smoothed(picture := load(path), 2)
        found = remove_small_objects(soft > threshold_otsu(soft), connectivity=2, max_size=19)
        table(label(found), picture).to_csv(target, mode="a", header=not number, index=False)


def align(source: str, target: str) -> None:
    from cucim.skimage.registration import phase_cross_correlation

    frames = load(source)
    reference = frames[0].astype(cupy.float32)
    for frame in frames[1:]:
        shift, *_ = phase_cross_correlation(reference, frame.astype(cupy.float32), upsample_factor=10)
        frame[...] = as_uint16(ndimage.shift(frame, list(map(float, shift)), cupy.float32, prefilter=False))
    save(target, frames)


def distance(source: str, target: str) -> None:
    save(target, ndimage.distance_transform_edt(load(source) > 500, sampling=(2, 1, 1), float64_distances=False))


def rotate(source: str, target: str) -> None:
    """Turns a square picture clockwise by 7 degrees. `ndimage.rotate` would round the new size down."""
    picture, cosine, sine = load(source), math.cos(math.radians(7)), math.sin(math.radians(7))
    side, backwards = math.ceil(len(picture) * (cosine + sine)), cupy.array([[cosine, -sine], [sine, cosine]])
    offset = [(len(picture) - 1 - (side - 1) * (cosine + sign * sine)) / 2 for sign in (-1, 1)]
    turned = ndimage.affine_transform(picture, backwards, offset, (side, side), cupy.float32, prefilter=False)
    save(target, as_uint16(turned), compression="zstd", tile=(512, 512))


def blur(source: str, target: str) -> None:
    import zarr

    stored = zarr.open_array(source)
    zarr.create_array(
        target, data=cupy.asnumpy(as_uint16(smoothed(cupy.asarray(stored[...]), 2))), chunks=stored.chunks
    )


if __name__ == "__main__":
    os.dup2(2, 1)  # cuCIM prints remarks, and stdout is for the time
    globals()[sys.argv[1]](*sys.argv[2:])
    os._exit(0)  # as imgpipe does, it leaves the freeing to the system
