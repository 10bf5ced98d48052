"""Filters a folder of raw 8-bit files with the least that a GPU needs: sobel_script.py WxH INPUT OUTPUT

Groups of files go through pinned memory, on threads with a stream each. Nothing is checked, and no write is atomic.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy
import cupyx
import numpy as np

THREADS = min(len(os.sched_getaffinity(0)), 8)
GROUP_BYTES = 1 << 23
SOURCE = """
extern "C" __global__ void sobel(const unsigned char* in, unsigned char* out, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    if (x >= width) return;
    size_t size = (size_t)width * height;
    auto at = [&](int dx, int dy) -> int {
        bool inside = x + dx >= 0 && x + dx < width && y + dy >= 0 && y + dy < height;
        return inside ? in[blockIdx.z * size + (y + dy) * width + x + dx] : 0;
    };
    int across = at(-1, -1) + 2 * at(-1, 0) + at(-1, 1) - at(1, -1) - 2 * at(1, 0) - at(1, 1);
    int down = at(-1, -1) + 2 * at(0, -1) + at(1, -1) - at(-1, 1) - 2 * at(0, 1) - at(1, 1);
    out += 2 * blockIdx.z * size + y * width + x;
    out[0] = min(max(across, 0), 255);
    out[size] = min(max(down, 0), 255);
}
"""


def main(size: str, folder: str, target: str) -> None:
    width, height = map(int, size.split("x"))
    names, count = sorted(os.listdir(folder)), max(GROUP_BYTES // (width * height), 1)
    groups = [names[start : start + count] for start in range(0, len(names), count)]
    kernel = cupy.RawKernel(SOURCE, "sobel")
    os.makedirs(target, exist_ok=True)

    def work(thread: int) -> None:
        pictures = cupyx.empty_pinned((count, height * width), np.uint8)
        results = cupyx.empty_pinned((count, 2, height * width), np.uint8)
        with cupy.cuda.Stream(non_blocking=True):
            given, made = cupy.empty(pictures.shape, np.uint8), cupy.empty(results.shape, np.uint8)
            for group in groups[thread::THREADS]:
                for name, picture in zip(group, pictures, strict=False):
                    with open(f"{folder}/{name}", "rb", buffering=0) as file:
                        file.readinto(picture)
                given.set(pictures)
                kernel((-(-width // 128), height, len(group)), (128,), (given, made, np.int32(width), np.int32(height)))
                made.get(out=results)
                for name, pair in zip(group, results, strict=False):
                    for number, plane in enumerate(pair):
                        with open(f"{target}/{name[:-4]}_filter.{number:02}.bin", "wb", buffering=0) as file:
                            file.write(plane)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # as imgpipe does, it leaves the freeing to the system
