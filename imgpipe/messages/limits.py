"""Sets the limits that docs/formats.md states."""

# What a file may decode to, unless --max-pixels says otherwise.
DECODED_PIXELS = 1 << 30
# A file that claims more pixels for each of its bytes is taken for damaged.
PIXELS_A_BYTE = 10**4
LARGEST_VALUE_BYTES = 8
# The taps of a kernel, and the pixels that a filter's window spans.
TAPS = 1 << 24
WINDOW_PIXELS = 1 << 28
STAGES = 256
SIDE = 1 << 36
# Stands for the frame count of a stream that has none.
ENDLESS = SIDE
PICTURE_BYTES = 1 << 34
FRAME_VALUES = 1 << 40
# The width of a border, in pixels.
PADDING = 1 << 24
TEXT_BYTES = 1 << 28
NESTED_BRANCHES = 8
# The sides of windows: of a median, of a bilateral filter, and of morphology with a rectangle or another shape.
RANK_SIDE = BILATERAL_SIDE = 255
RECTANGLE_SIDE, SHAPE_SIDE = 8191, 1023
# The side of morphology with a shape in 3-D, and the values in a median's box.
SOLID_SIDE, RANKED_VALUES = 127, 1 << 16
BILATERAL_CHANNELS = 16
# Of non-local means: the side of a patch, the side and the depth of the search window, and the channels.
PATCH_SIDE, SEARCH_SIDE, SEARCH_DEPTH, PATCH_CHANNELS = 31, 127, 31, 16
# Of an expression: its characters, how deep it nests, the terms that it unrolls to, and the operations on images.
EXPRESSION_LENGTH, EXPRESSION_DEPTH, EXPRESSION_TERMS, EXPRESSION_OPERATIONS = 1 << 16, 200, 100_000, 4096
# The bits of a whole number that a shift gives, and that a power or a constant may have.
SHIFTED_BITS, POWER_BITS = 127, 1023
HISTOGRAM_BINS, PERCENTILES = 1 << 16, 32
FRAME_FILES = 1 << 20
# A pixel's size along an axis lies between 1 / this and this.
SPACING = 1e15
# The pixels by which `grow` may widen objects. Its squared distances are exact up to here.
GROWTH = 20_000
# The counts of all tiles of `clahe` together.
TILE_BINS = 1 << 24
PSF_VALUES = 1 << 27
ITERATIONS = 100_000
RANKED_FRAMES = 1 << 16
RESIZED_SIDE = WARPED_SIDE = 1 << 24
