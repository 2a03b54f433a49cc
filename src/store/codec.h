#pragma once

#include <cstddef>

#include "strop/store.h"

namespace strop::store {

/// Converts one row to and from a stored type. Every ISA gives the same bytes.
struct Codec {
  /// Returns false if the type cannot hold one of the values.
  bool (*encode)(const float* in, std::size_t width, std::byte* out);
  void (*decode)(const std::byte* in, std::size_t width, float* out);
};

/// For the ISA in use.
const Codec& codec(Dtype dtype);
const Codec& portable_codec(Dtype dtype);

/// The floating types keep NaN and infinity, but do not make them out of finite values.
bool can_hold(Dtype dtype, float value);
/// Whether a stored row is free of NaN and infinity.
bool is_finite_row(Dtype dtype, const std::byte* row, std::size_t width);

}  // namespace strop::store
