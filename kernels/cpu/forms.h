// Makes the columns of an object's shape from its `Form`. imgpipe/stages/methods/tallies/shapes.py names them.
#pragma once

// A whole number with a sign, as a float.
INLINE double signed_real(Unsigned128 value) {
    const bool is_negative = value >> 127;
    LongSum<2> size = {};
    size.add_wide(is_negative ? -value : value);
    return is_negative ? -size.rounded() : size.rounded();
}

// Leaves the eigenvalues of a symmetric matrix on its diagonal, from the greatest, by Jacobi's rotations.
template <int SIZE> void diagonalise(double (&matrix)[SIZE][SIZE]) {
    for (int sweep = 0; sweep < (SIZE == 2 ? 1 : 8); sweep++)
        for (int p = 0; p < SIZE; p++)
            for (int q = p + 1; q < SIZE; q++) {
                const double off = matrix[p][q];
                if (__builtin_fabs(off) <= 0x1p-60 * (matrix[p][p] + matrix[q][q]) || off == 0) continue;
                const double ratio = (matrix[q][q] - matrix[p][p]) / (2 * off);
                const double tangent = 1 / (ratio + __builtin_copysign(__builtin_sqrt(ratio * ratio + 1), ratio));
                matrix[p][p] -= tangent * off, matrix[q][q] += tangent * off, matrix[p][q] = matrix[q][p] = 0;
                if constexpr (SIZE == 3) {
                    const int r = 3 - p - q;
                    const double cosine = 1 / __builtin_sqrt(tangent * tangent + 1), a = matrix[r][p], b = matrix[r][q];
                    matrix[r][p] = matrix[p][r] = cosine * (a - tangent * b);
                    matrix[r][q] = matrix[q][r] = cosine * (b + tangent * a);
                }
            }
    for (int p = 0; p < SIZE; p++)
        for (int q = p + 1; q < SIZE; q++) {
            const double a = matrix[p][p], b = matrix[q][q];
            matrix[p][p] = max(a, b), matrix[q][q] = min(a, b);
        }
}

// What turns counts of pixels into lengths. imgpipe/graph/tallies.py describes the fields.
struct Gauge {
    double spacing[3], extent[3], has_whole_sum, per_entry[13];

    // Zero by zero would give a NaN whose sign depends on the processor.
    static i64 word(double value) { return same_bits<i64>(value == value ? value : __builtin_nan("")); }

    // Writes the columns from the area on. That of the unit is left as it is.
    template <int AXES> void geometry(const Tally& tally, const Form<AXES>& form, i64* cell) const {
        constexpr double PI = 3.14159265358979323846;
        const double count = tally.count;
        double size = count, outline = 0, spread[AXES][AXES];
        for (int at = 0; at < form.DIRECTIONS; at++) outline += form.entries[at] * per_entry[at];
        bool is_on_border = false;
        for (int axis = 0, pair = 0; axis < AXES; axis++) {
            size *= spacing[axis];
            is_on_border |= tally.first[axis] == 0 || tally.last[axis] + 1 == extent[axis];
            for (int other = 0; other <= axis; other++) {
                const Unsigned128 scatter = form.products[pair++].wide() * u64(tally.count) -
                                            Unsigned128(form.positions[axis]) * u64(form.positions[other]);
                spread[axis][other] = spread[other][axis] =
                    signed_real(scatter) / (count * count) * spacing[axis] * spacing[other];
            }
        }
        cell[0] = word(size), cell[2] = word(outline);
        cell[3] = word((AXES == 2 ? 4 : 36 * size / outline) * PI * size / (outline * outline));
        cell += 4;
        const double angle = AXES == 2 ? __builtin_atan2(2 * spread[0][1], spread[0][0] - spread[1][1]) * 90 / PI : 0;
        diagonalise(spread);
        for (int axis = 0; axis < AXES; axis++) {
            const double variance = spread[axis][axis];
            *cell++ = word(__builtin_sqrt(4 * (AXES + 2) * (variance < 0 ? 0 : variance)));
        }
        if (AXES == 2) *cell++ = word(angle);
        *cell = is_on_border;
    }
};
