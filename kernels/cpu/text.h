// Writes rows of numbers as text, each number as Python's repr would. imgpipe/backends/cpu/text.py packs the job.
#pragma once
#include "simd.h"

// Text that comes before a cell, and the cells of its column.
struct TextColumn {
    const char* before;
    i64 before_length;
    const char* cells;
    i64 stride, kind;  // 'i', 'u' or 'f', each of 8 bytes; or 0 if there is only the text
};

// A task writes `band` rows into its own `room` bytes of `out`. That has 64 to spare, since copies have fixed lengths.
struct RowWriting {
    char* out;
    i64* lengths;
    const TextColumn* columns;
    const u64 (*powers)[2];  // the leading 128 bits of 10^n, rounded up, with the low word first
    i64 least_power, column_count, rows, band, room, quotes_non_finite;

    struct Decimal {
        u64 digits;
        int exponent;
    };

    // Gives the shortest decimal that reads back as this positive double, and of those the nearest.
    // The method is Schubfach, by Raffaello Giulietti.
    Decimal shortest(u64 bits) const {
        const u64 fraction = bits & ((1ull << 52) - 1), biased = bits >> 52;
        const u64 mantissa = biased ? fraction | 1ull << 52 : fraction;
        const int twos = int(biased ? biased : 1) - 1075;
        const bool is_lopsided = !fraction && biased > 1, is_odd = mantissa & 1;
        // The constants are log10(2), log10(4 / 3) and log2(10) in fixed point.
        const int tens = (twos * 1262611 - (is_lopsided ? 524031 : 0)) >> 22;
        const int shift = twos + (-tens * 1741647 >> 19) + 1;
        const u64* power = powers[-tens - least_power];
        // Turns quarters of the double's last place into quarters of 10^tens, rounded to odd.
        const auto scaled = [&](u64 quarters) {
            using Wide = unsigned __int128;
            const Wide product = Wide(power[1]) * (quarters << shift) + (Wide(power[0]) * (quarters << shift) >> 64);
            return u64(product >> 64) | (u64(product) > 1);
        };
        const u64 value = scaled(4 * mantissa), below = value / 4, coarse = below / 10;
        const u64 least = scaled(4 * mantissa - 2 + is_lopsided) + is_odd, most = scaled(4 * mantissa + 2) - is_odd;
        if (const bool up = 40 * coarse + 40 <= most; coarse && up != (least <= 40 * coarse))
            return {coarse + up, tens + 1};
        if (const bool up = 4 * below + 4 <= most; up != (least <= 4 * below)) return {below + up, tens};
        return {below + (value % 4 + below % 2 > 2), tens};
    }

    // Writes the digits so that they stop before `end`, and gives their start.
    static char* digits_before(char* end, u64 number) {
        static constexpr char PAIRS[] =
            "0001020304050607080910111213141516171819202122232425262728293031323334353637383940414243444546474849"
            "5051525354555657585960616263646566676869707172737475767778798081828384858687888990919293949596979899";
        for (; number >= 100; number /= 100) memcpy(end -= 2, PAIRS + number % 100 * 2, 2);
        memcpy(end - 2, PAIRS + number * 2, 2);
        return end - 1 - (number >= 10);
    }

    static char* put(char* to, const char* text, i64 length) { return (char*)memcpy(to, text, length) + length; }
    static char* put_short(char* to, const char* text, i64 length) { return (char*)memcpy(to, text, 24) + length; }

    static char* put_whole(char* to, u64 number) {
        char text[48] = {};
        const char* start = digits_before(text + 24, number);
        return put_short(to, start, text + 24 - start);
    }

    char* put_real(char* to, u64 bits) const {
        constexpr u64 INFINITE = 0x7ffull << 52;
        const u64 magnitude = bits << 1 >> 1;
        if (magnitude >= INFINITE) {
            to = put(to, "\"", quotes_non_finite);
            to = magnitude > INFINITE ? put(to, "nan", 3) : bits >> 63 ? put(to, "-inf", 4) : put(to, "inf", 3);
            return put(to, "\"", quotes_non_finite);
        }
        if (bits >> 63) *to++ = '-';
        if (!magnitude) return put(to, "0.0", 3);
        const Decimal decimal = shortest(magnitude);
        char text[72];
        memset(text, '0', sizeof text);
        const char *start = digits_before(text + 24, decimal.digits), *end = text + 24;
        const i64 point = end - start + decimal.exponent;
        while (end[-1] == '0') end--;
        const i64 count = end - start;
        if (point < -3 || point > 16) {
            *to++ = *start;
            if (count > 1) *to++ = '.', to = put_short(to, start + 1, count - 1);
            const i64 exponent = point > 0 ? point - 1 : 1 - point;
            return put_whole(put(to, point > 0 ? "e+0" : "e-0", exponent < 10 ? 3 : 2), exponent);
        }
        if (point <= 0) return put_short(put(to, "0.000", 2 - point), start, count);
        to = put_short(to, start, point);
        *to++ = '.';
        return put_short(to, start + point, max<i64>(count - point, 1));
    }

    void write(i64 task) const {
        char *const start = out + task * room, *to = start;
        for (i64 row = task * band; row < min((task + 1) * band, rows); row++)
            for (const TextColumn* column = columns; column < columns + column_count; column++) {
                if (column->before_length == 1) *to++ = *column->before;
                else to = put(to, column->before, column->before_length);
                if (!column->kind) continue;
                const u64 bits = load<u64>(column->cells + row * column->stride);
                if (column->kind == 'f') to = put_real(to, bits);
                else if (column->kind == 'i' && bits >> 63) *to++ = '-', to = put_whole(to, -bits);
                else to = put_whole(to, bits);
            }
        lengths[task] = to - start;
    }
};
