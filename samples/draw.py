"""Draws the sample inputs: python samples/draw.py"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIDE = 390


def buildings(random: np.random.Generator) -> Image.Image:
    sky = np.linspace(235, 170, SIDE).astype(np.uint8)[:, None].repeat(SIDE, 1)
    scene = Image.fromarray(sky)
    draw = ImageDraw.Draw(scene)
    draw.ellipse((300, 28, 350, 78), fill=255)
    for shade, lowest, highest in ((140, 90, 170), (85, 170, 270)):
        left = -int(random.integers(0, 25))
        while left < SIDE:
            right, top = left + 14 * int(random.integers(3, 6)) + 6, int(random.integers(lowest, highest))
            wall = shade + int(random.integers(-18, 18))
            draw.rectangle((left, top, right, SIDE), fill=wall)
            if random.random() < 0.4:
                draw.polygon([(left, top), ((left + right) // 2, top - 28), (right, top)], fill=wall - 30)
            for y in range(top + 10, SIDE - 40, 20):
                for x in range(left + 7, right - 8, 14):
                    draw.rectangle((x, y, x + 6, y + 10), fill=wall + (75 if random.random() < 0.4 else -35))
            left = right + int(random.integers(6, 22))
    draw.rectangle((0, SIDE - 24, SIDE, SIDE), fill=40)
    for x in range(10, SIDE, 48):
        draw.rectangle((x, SIDE - 13, x + 22, SIDE - 11), fill=220)
    return scene


def signal(random: np.random.Generator) -> np.ndarray:
    time = np.linspace(0, 1, 10_000)
    return (np.sin(2 * np.pi * (2 + 10 * time) * time) + random.normal(0, 0.2, time.size)).astype("<f4")


if __name__ == "__main__":
    folder, generator = Path(__file__).parent, np.random.default_rng(390)
    (folder / "buildings.bin").write_bytes(buildings(generator).tobytes())
    (folder / "signal.bin").write_bytes(signal(generator).tobytes())
