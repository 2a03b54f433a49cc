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
  static constexpr std::int32_t kNone = -1;

  /// Keys beyond the first `most` get no number.
  explicit CellNumbers(std::size_t most)
      : most_(most),
        table_(std::bit_ceil(kSlotsPerKey * (most + 1)), kNone),
        shift_(64 - std::countr_zero(table_.size())),
        keys_(most * sizeof(Key)) {}

  void prefetch(Key key) const { __builtin_prefetch(&table_[home_of(key)]); }

  std::int32_t number(Key key) {
    Key* const keys = keys_.as<Key>();
    std::size_t slot = home_of(key);
    for (; table_[slot] != kNone; slot = (slot + 1) & (table_.size() - 1)) {
      if (keys[table_[slot]] == key) return table_[slot];
    }
    if (count_ == most_) return kNone;
    keys[count_] = key;
    return table_[slot] = static_cast<std::int32_t>(count_++);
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

  std::size_t most_;
  std::size_t count_ = 0;
  std::vector<std::int32_t> table_;
  int shift_;
  Buffer keys_;
};

}  // namespace strop::sparse
