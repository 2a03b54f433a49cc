#pragma once

#include <cstddef>
#include <span>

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

/// memcpy, but past the caches, which spares reading `out` first. Call finish_streaming before another thread looks.
/// Meanwhile it asks for `upcoming`, line by line, as far as the copy is long.
void stream_copy(std::byte* out, const std::byte* in, std::size_t bytes, std::span<const std::byte> upcoming);
void finish_streaming();

/// The floating types keep NaN and infinity, but do not make them out of finite values.
bool can_hold(Dtype dtype, float value);

}  // namespace strop::store
