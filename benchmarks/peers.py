"""The scripts that whole jobs are timed against: python benchmarks/peers.py WORK WxH THREADS OUT INPUT..."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def filtered(work: str, image: np.ndarray) -> list[np.ndarray]:
    if work == "copy":
        return [image, image]
    import cv2

    if work == "sobel":
        across = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]], np.float32)
        return [cv2.filter2D(image, -1, taps, borderType=cv2.BORDER_CONSTANT) for taps in (across, across.T)]
    if work == "blur":
        row = cv2.getGaussianKernel(61, 10, cv2.CV_32F)
        return [cv2.sepFilter2D(image, -1, row, row, borderType=cv2.BORDER_REPLICATE)]
    return [cv2.filter2D(image, -1, np.load(work).astype(np.float32), borderType=cv2.BORDER_CONSTANT)]


def main(work: str, size: str, threads: str, out: str, *inputs: str) -> None:
    def one(path: str) -> None:
        stem = os.path.basename(path)[:-4] + "_" if len(inputs) > 1 else ""
        image = np.fromfile(path, np.uint8).reshape(-1, int(size.split("x")[0]))
        for index, plane in enumerate(filtered(work, image)):
            plane.tofile(f"{out}/{stem}filter.{index:02}.bin")

    if work != "copy" and len(inputs) > 1:
        import cv2

        cv2.setNumThreads(1)  # the pool has the cores
    os.makedirs(out, exist_ok=True)
    with ThreadPoolExecutor(int(threads)) as pool:
        list(pool.map(one, inputs))


if __name__ == "__main__":
    main(*sys.argv[1:])
