// A union of sets that all threads work on at once. Members are numbered from 1, and each has a label that leads to
// an earlier member of its set, or to itself. The label 0 is a set that has no member of its own.
#include "intrinsics.cuh"

template <class Label> struct Sets {
    Label* const labels;

    // Shortens the way as it goes, so that a long chain is not walked again and again.
    DEVICE Label root(Label label) const {
        volatile Label* const next = labels;
        for (Label parent; label && (parent = next[label - 1]) != label; label = parent)
            if (const Label above = parent ? next[parent - 1] : 0; above != parent)
                atomicMin(labels + label - 1, above);
        return label;
    }

    // The later root comes to lead to the earlier. If another thread has moved it meanwhile, this tries again.
    DEVICE void unite(Label a, Label b) const {
        while ((a = root(a)) != (b = root(b))) {
            const Label later = max(a, b);
            b = min(a, b);
            a = atomicCAS(labels + later - 1, later, b);
            if (a == later) return;
        }
    }
};
