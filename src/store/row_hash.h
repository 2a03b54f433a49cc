#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace strop::store {

/// What is done in the same loop as a row is hashed. That loop waits for memory, which hides the time of the hash.
struct RowErrands {
  std::byte* out = nullptr;  ///< gets a copy of `in`
  std::span<const std::byte> in;
  /// Copies past the caches, which spares reading `out` first. Call finish_streaming before another thread looks.
  bool streaming = false;
  const std::byte* upcoming = nullptr;  ///< a row as long as the hashed one, to prefetch
};

/// docs/reference/formats.md defines the value. It is XXH3's inner step in a form that needs no second pass over a row.
using RowHash = std::uint64_t (*)(std::span<const std::byte> row, const RowErrands& errands);

/// For the ISA in use. Every ISA gives the same value.
RowHash row_hash();
std::uint64_t portable_row_hash(std::span<const std::byte> row, const RowErrands& errands);

void finish_streaming();

}  // namespace strop::store
