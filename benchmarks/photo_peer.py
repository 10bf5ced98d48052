"""The script that photo jobs are timed against: python benchmarks/photo_peer.py FILTER THREADS OUT INPUT..."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2

FILTERS = {
    "blur": lambda image: cv2.GaussianBlur(image, (13, 13), 2, borderType=cv2.BORDER_REPLICATE),
    "halve": lambda image: cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
    "nlmeans": lambda image: cv2.fastNlMeansDenoising(image, None, 10, 7, 21),
}


def main(work: str, threads: str, out: str, *inputs: str) -> None:
    def one(path: str) -> None:
        options = [cv2.IMWRITE_JPEG_QUALITY, 85] if path.endswith(".jpg") else []
        cv2.imwrite(os.path.join(out, os.path.basename(path)), FILTERS[work](cv2.imread(path)), options)

    # OpenCV shares only one call at a time among its threads, so a few inputs are quicker in turn.
    if len(inputs) < int(threads):
        for path in inputs:
            one(path)
        return
    cv2.setNumThreads(1)  # the pool has the cores
    with ThreadPoolExecutor(int(threads)) as pool:
        list(pool.map(one, inputs))


if __name__ == "__main__":
    main(*sys.argv[1:])
