// The places of a warp's parameters among their float64 values, as in imgpipe/graph/warps.py. Both devices read them.
// The matrix has a row for the input's x, y, z and scale. Each of the others has an x, a y and a z.
enum Parameter { MATRIX = 0, OUT_ORIGIN = 16, IN_ORIGIN = 19, IN_SIZE = 22, PARAMETERS = 25 };
// Coordinates are held to this size, and NaN counts as its negative.
constexpr double FARTHEST = 0x1p30;
