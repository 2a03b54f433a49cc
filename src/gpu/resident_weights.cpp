#include "gpu/resident_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/buffer.h"
#include "gpu/kernels.h"

namespace strop::gpu {
namespace {

IntegerFormat integer_format(const FormatInfo& format) {
  if (format.is_float()) return {};
  IntegerFormat result{.bits = format.bits,
                       .zero = format.offsets == Offsets::kNone ? format.zero : 0,
                       .has_table = format.levels != nullptr,
                       .rotated = format.is_rotated(),
                       .scaling = format.scaling,
                       .offsets = format.offsets,
                       .scale_shift = std::countr_zero<unsigned>(format.scale_depth),
                       .field_bits = format.field_bits,
                       .fields_at = format.fields_at,
                       .floats_bytes = format.floats_bytes,
                       .span_bytes = static_cast<int>(format.span_bytes())};
  std::ranges::copy(format.codes_at, result.codes_at);
  if (result.has_table) std::copy_n(format.levels, 1 << format.bits, result.levels);
  std::ranges::copy(kFittedScales, result.fitted_scales);
  return result;
}

// Experts stay together, because a kernel chooses among them.
std::vector<MatrixLayout> pieces_of(const MatrixLayout& whole, std::size_t largest) {
  if (whole.bytes() <= largest || whole.experts > 1) return {whole};
  const int most = static_cast<int>(std::max<std::size_t>(largest / whole.panel_bytes(), 1)) * kPanelWidth;
  std::vector<MatrixLayout> pieces;
  for (int first = 0; first < whole.columns; first += most)
    pieces.emplace_back(whole).columns = std::min(most, whole.columns - first);
  return pieces;
}

PackedMatrix packed_matrix(const std::byte* data, const MatrixLayout& layout) {
  return {.data = data,
          .panel_bytes = static_cast<int>(layout.panel_bytes()),
          .format = layout.format,
          .columns = layout.columns,
          .depth = layout.depth,
          .integers = integer_format(info(layout.format))};
}

}  // namespace

ResidentWeights::ResidentWeights(Stream& stream, const Graph& graph, std::span<const MatrixSource> sources,
                                 const BackendOptions& options, const Poll& poll)
    : graph_(graph) {
  const std::size_t largest = std::min(options.largest_allocation, stream.driver().info().largest_allocation);
  std::vector<std::size_t> sizes;
  for (const std::vector<float>& values : graph.vectors) sizes.push_back(sizeof(float) * values.size());
  for (const MatrixLayout& layout : graph.matrices) {
    for (const MatrixLayout& piece : pieces_of(layout, largest)) sizes.push_back(piece.bytes());
  }
  const std::vector<std::byte*> places = allocate(stream.driver(), sizes, largest);
  auto place = places.begin();

  for (const std::vector<float>& values : graph.vectors) {
    stream.upload(vectors_.emplace_back(reinterpret_cast<float*>(*place++)), values.data(),
                  sizeof(float) * values.size());
    float& magnitude = largest_.emplace_back();
    for (const float value : values) magnitude = std::max(magnitude, std::abs(value));
  }
  // Polling and packing may throw, which frees the slabs, so no upload is left queued.
  stream.synchronize();
  ThreadPool pool(options.threads);
  threads_ = pool.size();
  Buffer packed;
  for (std::size_t id = 0; id < sources.size(); ++id) {
    if (poll) poll();
    const MatrixLayout& layout = graph.matrices[id];
    packed.reserve(layout.bytes());
    pack_matrix(sources[id], layout, packed.data(), pool);
    const std::byte* bytes = packed.data();
    std::vector<PackedMatrix>& matrices = pieces_.emplace_back();
    for (const MatrixLayout& piece : pieces_of(layout, largest)) {
      stream.upload(*place, bytes, piece.bytes());
      bytes += piece.bytes();
      PackedMatrix& matrix = matrices.emplace_back(packed_matrix(*place++, piece));
      if (const auto adopt = stream.kernels().adopt; adopt != nullptr && piece.bytes() != 0)
        adopt(stream, matrix, piece.experts);
    }
    stream.synchronize();
  }
}

// Neighbours share a slab as far as they fit. A model that is too large for the GPU fails at once, with its whole size.
std::vector<std::byte*> ResidentWeights::allocate(Driver& driver, std::span<const std::size_t> sizes,
                                                  std::size_t largest) {
  const auto aligned = [&](std::size_t i) { return round_up(sizes[i], 256); };
  std::size_t total = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) total += aligned(i);
  if (total > driver.free_bytes()) fail_for_memory(driver, total, "the weights");
  std::vector<std::byte*> places;
  while (places.size() < sizes.size()) {
    std::size_t end = places.size();
    std::size_t bytes = aligned(end++);
    while (end < sizes.size() && bytes + aligned(end) <= largest) bytes += aligned(end++);
    std::byte* next = slabs_.emplace_back(driver, bytes, "the weights").data();
    for (std::size_t i = places.size(); i < end; next += aligned(i++)) places.push_back(next);
  }
  return places;
}

PackedMatrix ResidentWeights::matrix(MatrixId id, int first) const {
  if (id == kAbsent) return {};
  const std::vector<PackedMatrix>& pieces = pieces_[id];
  if (first == 0) return pieces.front();
  return columns_from(pieces[first / pieces.front().columns], first % pieces.front().columns);
}

NormGroup ResidentWeights::norm(const NormParameters& parameters) const {
  return {.width = static_cast<int>(graph_.vectors[parameters.gain].size()),
          .centered = parameters.centered,
          .epsilon = parameters.epsilon,
          .gain = vector(parameters.gain),
          .bias = vector(parameters.bias),
          .largest_gain = largest_[parameters.gain],
          .largest_bias = parameters.bias == kAbsent ? 0 : largest_[parameters.bias]};
}

}  // namespace strop::gpu
