// The places of a warp's parameters among their float64 values, as in imgpipe/graph/warps.py. Both devices read them.
// The matrix has a row for the input's x, y, z and scale. The origins and the size each have an x, a y and a z.
enum Parameter { MATRIX = 0, OUT_ORIGIN = 16, IN_ORIGIN = 19, IN_SIZE = 22, FACTOR = 25, LENS = 26, PARAMETERS = 35 };
// Coordinates are held to this size, and NaN counts as its negative.
constexpr double FARTHEST = 0x1p30;

// The parameters from LENS on. The including file defines MEMBER.
struct Lens {
    double fx, fy, cx, cy, k1, k2, p1, p2, k3;

    // Finds where the lens shows a pixel. It rounds as `through_lens` in imgpipe/graph/warps.py does.
    MEMBER void find(double column, double row, double& across, double& down) const {
        const double x = (column - cx) / fx, y = (row - cy) / fy;
        const double xx = x * x, yy = y * y, xy = x * y * 2, squares = xx + yy;
        const double radial = ((squares * k3 + k2) * squares + k1) * squares + 1;
        across = (x * radial + xy * p1 + (squares + xx * 2) * p2) * fx + cx;
        down = (y * radial + xy * p2 + (squares + yy * 2) * p1) * fy + cy;
    }
};
