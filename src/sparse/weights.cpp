#include "sparse/weights.h"

#include <string_view>

#include "base/error.h"
#include "sparse/geometry.h"
#include "sparse/map.h"

namespace strop::sparse {
namespace {

std::size_t count_taps(const std::vector<std::size_t>& shape) {
  if (shape.size() < 3 || shape.size() > kAxes + 2) {
    fail("weight has shape {}, expected [out, kernel..., in] with a kernel of 1 to {} axes", bracketed(shape), kAxes);
  }
  std::size_t taps = 1;
  for (std::size_t axis = 1; axis + 1 < shape.size(); ++axis) taps *= std::min(shape[axis], kMostTaps + 1);
  const auto [fewer, more] = std::minmax(shape.front(), shape.back());
  if (taps < 1 || taps > kMostTaps || fewer < 1 || more > kMostChannels) {
    fail("weight has shape {}, but must have 1 to {} taps and 1 to {} channels", bracketed(shape), kMostTaps,
         kMostChannels);
  }
  return taps;
}

}  // namespace

WeightFormat format_of(Dtype dtype) {
  if (dtype == Dtype::kF32) return WeightFormat::kF32;
  return dtype == Dtype::kF16 ? WeightFormat::kF16 : WeightFormat::kBF16;
}

Weights::Weights(const void* values, Dtype dtype, const std::vector<std::size_t>& shape) {
  const std::size_t taps = count_taps(shape);
  const MatrixLayout layout{WeightFormat::kF32, static_cast<int>(shape.front()), static_cast<int>(shape.back())};
  Buffer packed(taps * layout.bytes());
  const std::shared_ptr<ThreadPool> pool = shared_pool();
  const std::size_t depth = layout.depth;
  const std::size_t row_bytes = depth * info(format_of(dtype)).element_bytes();
  const Buffer widened(dtype == Dtype::kF32 ? 0 : layout.columns * depth * sizeof(float));
  for (std::size_t tap = 0; tap < taps; ++tap) {
    MatrixSource source{"weight", static_cast<const std::byte*>(values) + tap * row_bytes, WeightFormat::kF32,
                        taps * depth, 1};
    if (dtype != Dtype::kF32) {
      for (std::size_t column = 0; column < shape.front(); ++column) {
        widen(format_of(dtype), source.data + column * taps * row_bytes, depth, widened.as<float>() + column * depth);
      }
      source.data = widened.data();
      source.column_stride = depth;
    }
    pack_matrix(source, layout, packed.data() + tap * layout.bytes(), *pool);
  }
  state_ = std::make_shared<const State>(State{shape, layout, std::move(packed)});
}

const std::vector<std::size_t>& Weights::shape() const { return state_->shape; }

std::uint64_t fingerprint(std::span<const std::byte> bytes) {
  constexpr std::size_t kPiece = 1U << 16;
  const auto hash = [](std::span<const std::byte> piece) {
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(piece.data()), piece.size()});
  };
  std::vector<std::size_t> hashes(ceil_div(bytes.size(), kPiece));
  shared_pool()->for_each(hashes.size(), [&](std::size_t i, int /*thread*/) {
    hashes[i] = hash(bytes.subspan(i * kPiece, std::min(kPiece, bytes.size() - i * kPiece)));
  });
  return hash(std::as_bytes(std::span(hashes)));
}

}  // namespace strop::sparse
