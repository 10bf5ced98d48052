"""The script that photo jobs are timed against: python benchmarks/photo_peer.py THREADS OUT INPUT..."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2


def main(threads: str, out: str, *inputs: str) -> None:
    def one(path: str) -> None:
        blurred = cv2.GaussianBlur(cv2.imread(path), (13, 13), 2, borderType=cv2.BORDER_REPLICATE)
        options = [cv2.IMWRITE_JPEG_QUALITY, 85] if path.endswith(".jpg") else []
        cv2.imwrite(os.path.join(out, os.path.basename(path)), blurred, options)

    if len(inputs) > 1:
        cv2.setNumThreads(1)  # the pool has the cores
    with ThreadPoolExecutor(int(threads)) as pool:
        list(pool.map(one, inputs))


if __name__ == "__main__":
    main(*sys.argv[1:])
