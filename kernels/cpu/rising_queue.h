// A priority queue for keys that never fall below the last one taken (a radix heap).
#pragma once
#include <stdlib.h>

#include "simd.h"

class RisingQueue {
   public:
    struct Entry {
        u64 key;
        i64 pixel;
    };

    bool is_out_of_memory = false;

    ~RisingQueue() {
        for (Bucket& bucket : buckets) free(bucket.entries);
    }

    void push(Entry entry) {
        Bucket& bucket = buckets[entry.key == last ? 0 : 64 - __builtin_clzll(entry.key ^ last)];
        if (bucket.count < bucket.room || grow(bucket)) bucket.entries[bucket.count++] = entry;
    }

    // Takes an entry with the least key. False if there is none.
    bool pop(Entry& entry) {
        if (!buckets[0].count && !refill()) return false;
        entry = buckets[0].entries[--buckets[0].count];
        return true;
    }

   private:
    struct Bucket {
        Entry* entries;
        i64 count, room;
    };

    // Bucket n has the keys whose highest bit that differs from `last` is bit n - 1.
    Bucket buckets[65] = {};
    u64 last = 0;

    __attribute__((noinline)) bool grow(Bucket& bucket) {
        const i64 room = 2 * bucket.room + 256;
        void* const larger = realloc(bucket.entries, room * sizeof(Entry));
        if (larger) bucket.entries = (Entry*)larger, bucket.room = room;
        else is_out_of_memory = true;
        return larger;
    }

    // Spreads the first bucket that has entries over those before it.
    __attribute__((noinline)) bool refill() {
        for (Bucket& bucket : buckets) {
            if (!bucket.count) continue;
            last = ~0ull;
            for (i64 at = 0; at < bucket.count; at++) last = min(last, bucket.entries[at].key);
            for (i64 at = 0; at < bucket.count; at++) push(bucket.entries[at]);
            bucket.count = 0;
            return !is_out_of_memory;
        }
        return false;
    }
};
