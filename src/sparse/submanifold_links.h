#pragma once

#include "sparse/keys.h"
#include "sparse/map.h"

namespace strop::sparse {

/// Links the taps before the centre, nearest first. Under each, a voxel feeds the one whose key is larger by a fixed
/// offset, so a tap is a merge of the keys with themselves. The layout's fields must have room for the kernel's reach.
template <class Key>
class SubmanifoldLinker {
 public:
  SubmanifoldLinker(const SortedKeys<Key>& sorted, const Grid& grid, const KeyLayout& layout, bool duplicates)
      : keys_(sorted.keys()), count_(sorted.size()), duplicates_(duplicates) {
    for (int tap = static_cast<int>(grid.taps()) / 2 - 1; tap >= 0; --tap) {
      Key offset = 0;
      for (int axis = kAxes - 1, rest = tap; axis >= 0; rest /= grid.axes[axis--].kernel) {
        const Axis& along = grid.axes[axis];
        offset += layout.place<Key>(axis + 1, (along.kernel / 2 - rest % along.kernel) * along.dilation);
      }
      offsets_.push_back(offset);
    }
  }

  LinkChunk link(std::size_t first, std::size_t last) {
    const std::size_t rows = last - first;
    places_.resize(rows);
    LinkChunk chunk;
    std::size_t found = 0;
    for (std::size_t tap = 0; tap < offsets_.size(); ++tap) {
      // Along the last axis, each tap's search ends where the one before left off.
      const bool adjacent = tap > 0 && offsets_[tap] == offsets_[tap - 1] + 1 && !duplicates_;
      if (!adjacent) search(keys_ + first, rows, offsets_[tap]);
      if (links_.size() < found + rows) links_.resize(found + rows);
      found += collect(first, rows, offsets_[tap], &links_[found]);
      chunk.ends.push_back(static_cast<std::uint32_t>(found));
    }
    chunk.links.assign(links_.begin(), links_.begin() + found);
    return chunk;
  }

 private:
  // Each step waits for the one before, so the two halves are searched side by side.
  void search(const Key* own, std::size_t rows, Key offset) {
    const Key* const keys = keys_;
    std::uint32_t* const places = places_.data();
    const std::size_t half = rows / 2;
    std::size_t low = std::lower_bound(keys, keys + count_, own[0] + offset) - keys;
    std::size_t high = std::lower_bound(keys, keys + count_, own[half] + offset) - keys;
    for (std::size_t i = 0; i < rows - half; ++i) {
      places[i] = low = seek(keys, low, own[i] + offset);
      places[half + i] = high = seek(keys, high, own[half + i] + offset);
    }
  }

  std::size_t collect(std::size_t first, std::size_t rows, Key offset, Link* const start) {
    constexpr int kBlock = 4;
    const Key* const keys = keys_;
    std::uint32_t* const places = places_.data();
    Link* out = start;
    std::size_t i = 0;
    for (; i + kBlock <= rows; i += kBlock) out = collect_block<kBlock>(keys, first + i, offset, places + i, out);
    for (; i < rows; ++i) out = collect_block<1>(keys, first + i, offset, places + i, out);
    return out - start;
  }

  // Every candidate is written, and only a hit moves on: a branch here would be a coin toss. The loads come first,
  // because a load may have to wait until the addresses of earlier stores are known.
  template <int Count>
  static Link* collect_block(const Key* keys, std::size_t first, Key offset, std::uint32_t* places, Link* out) {
    std::uint32_t found[Count];
    std::size_t hits[Count];
#pragma GCC unroll 16
    for (int i = 0; i < Count; ++i) {
      found[i] = places[i];
      hits[i] = keys[found[i]] == keys[first + i] + offset;
    }
#pragma GCC unroll 16
    for (int i = 0; i < Count; ++i) {
      *out = {static_cast<std::uint32_t>(first + i), found[i]};
      out += hits[i];
      places[i] = found[i] + hits[i];
    }
    return out;
  }

  const Key* keys_;
  std::size_t count_;
  bool duplicates_;
  std::vector<Key> offsets_;
  std::vector<std::uint32_t> places_;
  std::vector<Link> links_;
};

}  // namespace strop::sparse
