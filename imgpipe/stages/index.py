"""Says which module declares each stage, so that a command imports only its own.

A stage that is missing here is still found, by importing them all. tests/cli/test_start.py keeps this up to date.
"""

STAGES_BY_MODULE = {
    "aligning": "align",
    "arithmetic": "abs add div max min mul sub",
    "basins": "fill maxima reconstruct separate watershed",
    "bilateral": "bilateral",
    "canny": "canny",
    "colour": "bayer demosaic gray mix rgb",
    "contrast": "clahe",
    "convolution": "conv conv1d",
    "edges": "laplacian sobel",
    "expression": "expr",
    "frames": "select",
    "geometry": "crop extract flip pad resize transpose",
    "growing": "grow",
    "levels": "normalize threshold",
    "measuring": "stats",
    "objects": "distance label",
    "overlaying": "overlay",
    "picking": "pick",
    "projection": "project",
    "ranks": "close dilate erode median open tophat",
    "restoring": "deconvolve nlmeans",
    "sheets": "montage tiles",
    "smoothing": "blur pool sharpen",
    "sums": "cumsum dot sum",
    "tone": "clamp depth gamma invert lut",
    "trimming": "trim",
    "warping": "rotate undistort warp",
}
