"""Suggests a stage for the name that another tool gives it."""

from imgpipe.messages.errors import suggest

_NAMES = {
    "resize": "thumbnail zoom downscale upscale downsample upsample resample shrink enlarge",
    "resize or mul": "scale rescale",
    "pool or project": "mean average avg",
    "pool": "box boxblur boxfilter uniform bin binning",
    "nlmeans, median or bilateral": "denoise despeckle",
    "nlmeans": "nlm nonlocalmeans",
    "deconvolve": "deblur deconv decon lucy richardsonlucy",
    "blur": "gaussian gaussianblur gblur gauss smooth lowpass",
    "sharpen": "unsharp unsharpmask usm",
    "conv": "convolve convolution correlate filter filter2d kernel",
    "sobel or canny": "edge edges gradient",
    "sobel": "scharr prewitt",
    "gray": "grey grayscale greyscale mono luma rgb2gray cvtcolor",
    "threshold": "otsu binarize binarise",
    "normalize": "stretch autocontrast autolevel contrast levels",
    "flip": "mirror flop hflip vflip",
    "extract or crop": "cut roi trim",
    "pad": "border extend",
    "clamp": "clip saturate",
    "clamp or depth": "cast astype",
    "project": "mip zproject",
    "select": "channel band frame slice",
    "demosaic": "debayer",
    "lut": "colormap colourmap",
    "warp or lut": "remap",
    "warp": "affine perspective homography shear deskew translate shift",
    "align": "register stabilize stabilise drift",
    "transpose": "reslice",
    "expr": "eval math calc formula log sqrt",
    "stats": "statistics histogram measure regionprops",
    "invert": "negate negative",
    "clahe": "equalize equalise",
    "label": "components blobs",
    "distance": "edt",
    "erode": "minimum",
    "dilate": "maximum",
    "sub": "minus subtract difference",
    "add": "plus offset brightness",
    "mul": "times multiply gain",
    "div": "divide ratio",
    "cumsum": "integral",
    "overlay": "watermark composite paste",
    "montage": "append arrayjoin contactsheet grid hstack",
    "tiles": "tile patches dzsave",
}


def suggest_stage(word: str, known: list[str]) -> str:
    """Gives the end of a message about an unknown stage: by its meaning if that is known, and else by its spelling."""
    plain = word.lower().replace("-", "").replace("_", "")
    meant = next((ours for ours, theirs in _NAMES.items() if plain in theirs.split()), None)
    return f"did you mean {meant}?" if meant else suggest(word, known)
