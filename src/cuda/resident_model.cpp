#include "cuda/resident_model.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/buffer.h"

namespace strop::cuda {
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

}  // namespace

ResidentModel::ResidentModel(const strop::Graph& model_graph, std::span<const MatrixSource> sources,
                             const BackendOptions& given, const Poll& poll)
    : graph(model_graph), options(given), caches(graph, stream) {
  upload_weights(sources, poll);
}

// Brings a matrix that has been uploaded into the form that kernels read. `largest` is a spare word on the device.
PackedMatrix ResidentModel::adopt(std::byte* data, const MatrixLayout& layout, unsigned* largest) {
  const FormatInfo& format = info(layout.format);
  PackedMatrix matrix{.data = data,
                      .panel_bytes = static_cast<int>(layout.panel_bytes()),
                      .format = layout.format,
                      .columns = layout.columns,
                      .depth = layout.depth,
                      .integers = integer_format(format)};
  if (layout.bytes() == 0) return matrix;
  if (layout.format != WeightFormat::kF16) {
    unsigned bits = 0;
    stream.fill(largest, 0, sizeof bits);
    launch_measure(stream, {matrix, layout.experts, largest});
    stream.download(&bits, largest, sizeof bits);
    stream.synchronize();
    matrix.scale = std::bit_cast<float>(f16_scale_bits(bits));
  }
  if (format.is_float())
    launch_reorder(stream, {data, layout.bytes() / format.block_bytes, layout.format, matrix.scale});
  stream.synchronize();
  if (layout.format == WeightFormat::kBF16) matrix.format = WeightFormat::kF16;
  return matrix;
}

// They get one allocation, so that a model too large for the GPU fails at once, and with its whole size.
void ResidentModel::upload_weights(std::span<const MatrixSource> sources, const Poll& poll) {
  constexpr std::size_t kAlignment = 256;
  std::size_t total = 0;
  for (const MatrixLayout& layout : graph.matrices) total += round_up(layout.bytes(), kAlignment);
  for (const std::vector<float>& values : graph.vectors) total += round_up(sizeof(float) * values.size(), kAlignment);
  weights_ = DeviceMemory(total, "the weights");
  std::size_t used = 0;
  const auto upload = [&](const void* host, std::size_t bytes) {
    std::byte* target = weights_.data() + used;
    if (bytes != 0) stream.upload(target, host, bytes);
    used += round_up(bytes, kAlignment);
    return target;
  };

  for (const std::vector<float>& values : graph.vectors) {
    vectors_.push_back(reinterpret_cast<float*>(upload(values.data(), sizeof(float) * values.size())));
    float& largest = largest_.emplace_back();
    for (const float value : values) largest = std::max(largest, std::abs(value));
  }
  ThreadPool pool(options.threads);
  threads_ = pool.size();
  Buffer packed;
  const DeviceMemory word(sizeof(unsigned), "the weights");
  for (std::size_t id = 0; id < sources.size(); ++id) {
    if (poll) poll();
    const MatrixLayout& layout = graph.matrices[id];
    packed.reserve(layout.bytes());
    pack_matrix(sources[id], layout, packed.data(), pool);
    matrices_.push_back(adopt(upload(packed.data(), layout.bytes()), layout, word.as<unsigned>()));
  }
  stream.synchronize();
}

NormGroup ResidentModel::norm(const NormParameters& parameters) const {
  return {.width = static_cast<int>(graph.vectors[parameters.gain].size()),
          .centered = parameters.centered,
          .epsilon = parameters.epsilon,
          .gain = vector(parameters.gain),
          .bias = vector(parameters.bias),
          .largest_gain = largest_[parameters.gain],
          .largest_bias = parameters.bias == kAbsent ? 0 : largest_[parameters.bias]};
}

void ResidentModel::reserve_large_products(std::size_t expanded_bytes) {
  if (partial_sums_.size() == 0) {
    constexpr std::size_t kTileBytes = sizeof(float) * ManyRowsArguments::kTileRows * ManyRowsArguments::kTileColumns;
    partial_sums_ = DeviceMemory(kTileBytes * device_info().multiprocessors, "the sums of a large product");
  }
  if (expanded_bytes > (expanded_.empty() ? 0 : expanded_.back().size()))
    expanded_.emplace_back(std::bit_ceil(expanded_bytes), "the weights of a large product");
}

}  // namespace strop::cuda
