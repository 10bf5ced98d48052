// Ends a flood whose arrays are mapped files that lie tile by tile, so that a winding path touches few pages.
// Tiles side by side both have the pixels at their seam. imgpipe/stages/methods/flooding/tiles.py lays them out.
#pragma once
#include "rising_queue.h"

// The 27 places round a pixel or a tile are its `ways`, numbered in raster order. The middle one is itself.
constexpr int WAYS = 27, OWN_WAY = 13;

struct FloodedTiles {
    struct Tile {
        u64 key;   // the least that waits for it
        u32 news;  // a bit for each way in which a tile has better states at their seam, and its own while it is new
        u32 is_touched;
    };

    Tile* tiles;
    i64 total, counts[3], sides[3];  // along z, y and x
    i64 most_touched;

    // Enough for a call to take a small part of a second.
    static constexpr i64 MOST_VISITS = 1 << 14;

    // How far the tile that lies one way is from another, and how far its copy of a pixel that they share.
    struct Beside {
        i64 tiles, pixels;
    };

    static int step_of(int way, int axis) { return way / (axis == 0 ? 9 : axis == 1 ? 3 : 1) % 3 - 1; }

    Beside beside(int way) const {
        i64 apart = 0, within = 0;
        for (int axis = 0; axis < 3; axis++) {
            apart = apart * counts[axis] + step_of(way, axis);
            within = within * sides[axis] + step_of(way, axis) * (sides[axis] - 1);
        }
        return {apart, apart * sides[0] * sides[1] * sides[2] - within};
    }

    // Calls visit(pixel) for those that a tile shares with the one that lies this way.
    template <class Visit> void each_shared(i64 tile, int way, Visit visit) const {
        const auto first = [&](int axis) { return step_of(way, axis) > 0 ? sides[axis] - 1 : 0; };
        const auto end = [&](int axis) { return step_of(way, axis) < 0 ? 1 : sides[axis]; };
        for (i64 z = first(0); z < end(0); z++)
            for (i64 y = first(1); y < end(1); y++)
                for (i64 x = first(2); x < end(2); x++) visit(((tile * sides[0] + z) * sides[1] + y) * sides[2] + x);
    }

    // Calls visit(way) for each other tile that has the pixel at this place of a tile.
    template <class Visit> void each_sharer(i64 tile, const i64 (&place)[3], Visit visit) const {
        int first[3], last[3];
        for (int axis = 2; axis >= 0; tile /= counts[axis--]) {
            first[axis] = -(place[axis] == 0 && tile % counts[axis] > 0);
            last[axis] = place[axis] + 1 == sides[axis] && tile % counts[axis] + 1 < counts[axis];
        }
        for (int deep = first[0]; deep <= last[0]; deep++)
            for (int down = first[1]; down <= last[1]; down++)
                for (int across = first[2]; across <= last[2]; across++)
                    if (deep || down || across) visit(OWN_WAY + 9 * deep + 3 * down + across);
    }

    // Floods the tiles that have news, the least key first, until it has touched too many. `grid` is a `Flooding`
    // that takes each tile for a plane or volume. False if memory ran out.
    template <class Grid, class Rule> bool flood(const Grid& grid, const Rule rule) const {
        RisingQueue waiting;
        for (i64 number = total - 1; number >= 0; number--) {
            tiles[number].is_touched = false;
            if (tiles[number].news) waiting.push({tiles[number].key, number});
        }
        i64 touched = 0, visits = 0;
        const auto touch = [&](i64 number) { touched += !tiles[number].is_touched, tiles[number].is_touched = true; };
        const auto is_better = [&](i64 a, i64 b) { return Rule::rank(rule.state[a]) < Rule::rank(rule.state[b]); };
        const i64 rows = sides[0] * sides[1];
        for (RisingQueue::Entry next; touched < most_touched && visits < MOST_VISITS && waiting.pop(next);) {
            const i64 tile = next.pixel, first = tile * rows;
            const u32 news = tiles[tile].news;
            if (!news || next.key != tiles[tile].key) continue;
            tiles[tile].news = 0, visits++;
            RisingQueue queue;
            for (u32 rest = news; rest; rest &= rest - 1) {
                const int way = __builtin_ctz(rest);
                const Beside other = beside(way);
                touch(tile), touch(tile + other.tiles);
                if (way == OWN_WAY)
                    for (i64 row = first; row < first + rows; row++)
                        grid.enqueue(rule, row, {first, first + rows}, queue);
                else
                    each_shared(tile, way, [&](i64 pixel) {
                        if (!is_better(pixel + other.pixels, pixel)) return;
                        rule.state[pixel] = rule.state[pixel + other.pixels];
                        queue.push({Grid::template key_of<Rule>(rule.state[pixel]), pixel});
                    });
            }
            grid.drain(rule, {first, first + rows}, queue, [&](RisingQueue::Entry settled, const i64 (&place)[3]) {
                const auto is_inner = [&](int axis) {
                    return counts[axis] == 1 || u64(place[axis] - 1) < sides[axis] - 2;
                };
                if (is_inner(0) && is_inner(1) && is_inner(2)) return true;
                each_sharer(tile, place, [&](int way) {
                    const Beside other = beside(way);
                    touch(tile + other.tiles);
                    if (!is_better(settled.pixel, settled.pixel + other.pixels)) return;
                    Tile& told = tiles[tile + other.tiles];
                    if (!told.news || settled.key < told.key)
                        waiting.push({told.key = settled.key, tile + other.tiles});
                    told.news |= 1u << (WAYS - 1 - way);
                });
                return true;
            });
            if (queue.is_out_of_memory) return false;
        }
        return !waiting.is_out_of_memory;
    }
};
