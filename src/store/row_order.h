#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "strop/store.h"

namespace strop::store {

/// A keyed bijection of [0, size): a Feistel network over the next even power of two, applied again until the result is
/// in range. Users resume runs across releases, so it must never change.
class Permutation {
 public:
  Permutation(std::uint64_t size, std::uint64_t seed);
  std::uint64_t operator()(std::uint64_t index) const;

 private:
  std::uint64_t size_;
  int half_bits_;
  std::array<std::uint64_t, 8> keys_{};
};

/// The rows that a pass visits, in its order.
class RowOrder {
 public:
  /// Uses the options' seed and what they leave out.
  RowOrder(const Reader& reader, const BatchOptions& options, const Poll& poll = {});

  std::uint64_t size() const { return size_; }
  /// Up to `count` rows, from place `first` in the order.
  std::vector<std::int64_t> rows(std::uint64_t first, std::uint64_t count) const;

 private:
  std::vector<std::uint64_t> kept_before_;  // for each row that is left out, how many kept rows precede it
  std::uint64_t size_;
  std::optional<Permutation> permutation_;
};

}  // namespace strop::store
