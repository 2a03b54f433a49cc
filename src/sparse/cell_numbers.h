#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "base/buffer.h"
#include "sparse/keys.h"

namespace strop::sparse {

/// Numbers distinct keys in the order in which they come. It is a hash table, so a grid's volume costs nothing.
template <class Key>
class CellNumbers {
 public:
  /// All keys beyond the first `most` get the number `most`.
  explicit CellNumbers(std::size_t most)
      : most_(static_cast<std::uint32_t>(most)),
        table_(std::bit_ceil(kSlotsPerKey * (most + 1)), most_),
        shift_(64 - std::countr_zero(table_.size())),
        keys_((most + 1) * sizeof(Key)) {}

  void prefetch(Key key) const { __builtin_prefetch(&table_[home_of(key)]); }

  // Whether a key is new is a coin toss, so that takes no branch. An empty slot holds `most_` and stands for the next
  // number, whose key is written in advance. Only a collision fails the comparison.
  std::uint32_t number(Key key) {
    Key* const keys = keys_.as<Key>();
    const std::uint32_t next = count_;
    keys[next] = key;
    for (std::size_t slot = home_of(key);; slot = (slot + 1) & (table_.size() - 1)) {
      const std::uint32_t found = std::min(table_[slot], next);
      if (keys[found] != key) [[unlikely]]
        continue;
      table_[slot] = found;
      count_ = std::min(next + (found == next), most_);
      return found;
    }
  }

  /// By number.
  std::span<const Key> keys() const { return {keys_.as<Key>(), count_}; }

 private:
  static constexpr std::size_t kSlotsPerKey = 2;

  // One multiplication would crowd the keys of some lattices together.
  std::size_t home_of(Key key) const {
    constexpr std::uint64_t kGolden = 0x9E3779B97F4A7C15;
    std::uint64_t hash = static_cast<std::uint64_t>(key) * kGolden;
    if constexpr (sizeof(Key) > sizeof hash) hash += static_cast<std::uint64_t>(key >> 64);
    return (hash ^ (hash >> 32)) * kGolden >> shift_;
  }

  std::uint32_t most_;
  std::uint32_t count_ = 0;
  std::vector<std::uint32_t> table_;
  int shift_;
  Buffer keys_;
};

}  // namespace strop::sparse
