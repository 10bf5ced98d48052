// What CuPy's elementwise kernels move: several items of SIZE bytes, carried in one wider element.
#include "view.cuh"

template <int SIZE> struct Carrier {
    using Type = Bits;
};
template <> struct Carrier<1> {
    using Type = u8;
};
template <> struct Carrier<2> {
    using Type = u16;
};
template <> struct Carrier<4> {
    using Type = u32;
};
template <> struct Carrier<8> {
    using Type = u64;
};

template <int SIZE, int COUNT> struct Pack {
    typename Carrier<SIZE>::Type items[COUNT];
};

template <class To, class From> DEVICE void assign_bits(To& to, const From& from) { to = bit_cast<To>(from); }
