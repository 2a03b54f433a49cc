#include "gpu/sparse_conv.h"

#include <algorithm>
#include <climits>
#include <mutex>
#include <numeric>

#include "base/error.h"
#include "cpu/kernels.h"
#include "gpu/kernels.h"

namespace strop::gpu {
namespace {

struct GpuMap {
  DeviceMemory outputs, passes, first_pass;
  unsigned blocks;
};

template <class T>
DeviceMemory uploaded(Stream& stream, std::span<const T> values, const char* purpose) {
  DeviceMemory memory(stream.driver(), values.size_bytes(), purpose);
  stream.upload(memory.data(), values.data(), values.size_bytes());
  // Other streams may use it at once, and a failure may free it.
  stream.synchronize();
  return memory;
}

/// Calls `visit(tap, input row, output row)`, one tap after another.
template <class Visit>
void for_each_pair(const sparse::Neighbors::State& map, bool inverse, Visit visit) {
  const auto* order = map.order.as<std::uint32_t>();
  const auto visit_tap = [&](const sparse::LinkRuns& runs, int output, std::size_t tap) {
    for (const std::span<const sparse::Link> run : runs) {
      for (const sparse::Link& link : run) {
        const sparse::Link rows{order[link[sparse::kFrom]], map.strided ? link[sparse::kTo] : order[link[sparse::kTo]]};
        visit(static_cast<int>(tap), rows[1 - output], rows[output]);
      }
    }
  };
  const std::size_t stored = map.taps.size();
  if (map.strided) {
    for (std::size_t tap = 0; tap < stored; ++tap) visit_tap(map.taps[tap], inverse ? sparse::kFrom : sparse::kTo, tap);
    return;
  }
  for (std::uint32_t row = 0; row < map.inputs; ++row) visit(static_cast<int>(stored), row, row);
  for (std::size_t i = 0; i < stored; ++i) visit_tap(map.taps[i], sparse::kTo, stored - 1 - i);
  for (std::size_t i = 0; i < stored; ++i) visit_tap(map.taps[i], sparse::kFrom, stored + 1 + i);
}

// Rows with similar sets of taps share a block, so that it can skip the others. In the order of a Gray code,
// neighbouring sets differ least.
std::vector<int> order_by_mask(const sparse::Neighbors::State& map, bool inverse, std::size_t rows) {
  std::vector<std::uint64_t> ranks(rows);
  for_each_pair(map, inverse, [&](int tap, std::uint32_t, std::uint32_t output) { ranks[output] |= 1ULL << tap % 64; });
  for (std::uint64_t& rank : ranks) {
    for (int shift = 1; shift < 64; shift *= 2) rank ^= rank >> shift;
  }
  std::vector<int> outputs(rows);
  std::iota(outputs.begin(), outputs.end(), 0);
  std::ranges::stable_sort(outputs, {}, [&](int row) { return ranks[row]; });
  return outputs;
}

GpuMap upload_map(Stream& stream, const sparse::Neighbors::State& map, bool inverse, std::size_t rows) {
  std::vector<int> outputs = order_by_mask(map, inverse, rows);
  std::vector<std::uint32_t> places(rows);
  for (std::uint32_t place = 0; place < rows; ++place) places[outputs[place]] = place;
  outputs.resize(round_up(rows, kSparseBlockRows), -1);

  std::vector<std::vector<SparsePass>> blocks(outputs.size() / kSparseBlockRows);
  for_each_pair(map, inverse, [&](int tap, std::uint32_t input, std::uint32_t output) {
    std::vector<SparsePass>& passes = blocks[places[output] / kSparseBlockRows];
    const std::size_t slot = places[output] % kSparseBlockRows;
    // Only duplicate coordinates feed one output twice under a tap, which takes another pass.
    if (passes.empty() || passes.back().tap != tap || passes.back().inputs[slot] >= 0) {
      std::ranges::fill(passes.emplace_back(SparsePass{tap}).inputs, -1);
    }
    passes.back().inputs[slot] = static_cast<int>(input);
  });
  std::vector<SparsePass> passes;
  std::vector<unsigned> first_pass{0};
  for (const auto& block : blocks) {
    passes.insert(passes.end(), block.begin(), block.end());
    first_pass.push_back(static_cast<unsigned>(passes.size()));
  }
  constexpr const char* kPurpose = "a neighbour map";
  return {uploaded<int>(stream, outputs, kPurpose), uploaded<SparsePass>(stream, passes, kPurpose),
          uploaded<unsigned>(stream, first_pass, kPurpose), static_cast<unsigned>(blocks.size())};
}

DeviceMemory upload_weights(Stream& stream, const sparse::Weights::State& weights) {
  const MatrixLayout& layout = weights.layout;
  const std::size_t taps = weights.packed.size() / layout.bytes(), depth = layout.depth, columns = layout.columns;
  std::vector<float> values(taps * depth * columns), column(depth);
  for (std::size_t tap = 0; tap < taps; ++tap) {
    for (int c = 0; c < layout.columns; ++c) {
      read_column(layout, weights.packed.data() + tap * layout.bytes(), c, column.data());
      for (std::size_t k = 0; k < depth; ++k) values[(tap * depth + k) * columns + c] = column[k];
    }
  }
  return uploaded<float>(stream, values, "a convolution's weights");
}

/// A slot holds the copy on the GPU that used it last.
template <class T, class Upload>
std::shared_ptr<const T> resident(std::shared_ptr<const void>& slot, const Driver& driver, Upload upload) {
  using Held = std::pair<const Driver*, T>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  auto held = std::static_pointer_cast<const Held>(slot);
  if (!held || held->first != &driver) slot = held = std::make_shared<const Held>(&driver, upload());
  return {held, &held->second};
}

/// A convolution whose operands are on the GPU.
class GpuConvolution {
 public:
  GpuConvolution(Driver& driver, const sparse::Operands& operands);

  /// Returns when the output is ready on the GPU.
  void run();
  void download(const sparse::Features<void>& output);

 private:
  std::shared_ptr<const GpuMap> map_;
  std::shared_ptr<const DeviceMemory> weights_;
  int columns_;
  int depth_;
  DeviceMemory input_, bias_, output_;
  Stream stream_;
};

GpuConvolution::GpuConvolution(Driver& driver, const sparse::Operands& operands)
    : columns_(operands.weights.layout.columns), depth_(operands.weights.layout.depth), stream_(driver) {
  const sparse::Features<const void>& input = operands.input;
  const std::size_t rows = operands.output.rows;
  if (std::max(rows, input.rows) > INT_MAX) fail("a convolution on the GPU may have at most {} rows", INT_MAX);
  map_ = resident<GpuMap>(operands.map.on_gpu[operands.inverse], driver,
                          [&] { return upload_map(stream_, operands.map, operands.inverse, rows); });
  weights_ = resident<DeviceMemory>(operands.weights.on_gpu, driver,
                                    [&] { return upload_weights(stream_, operands.weights); });

  const std::size_t count = input.rows * input.channels;
  std::vector<float> widened(input.dtype == sparse::Dtype::kF32 ? 0 : count);
  widen(sparse::format_of(input.dtype), static_cast<const std::byte*>(input.data), widened.size(), widened.data());
  const float* features = input.dtype == sparse::Dtype::kF32 ? static_cast<const float*>(input.data) : widened.data();
  input_ = uploaded<float>(stream_, {features, count}, "a convolution's features");
  std::vector<float> offsets(operands.bias.begin(), operands.bias.end());
  offsets.resize(columns_);
  bias_ = uploaded<float>(stream_, offsets, "a convolution's bias");
  output_ = DeviceMemory(driver, rows * columns_ * sizeof(float), "a convolution's output");
}

void GpuConvolution::run() {
  stream_.kernels().sparse_product(
      stream_,
      {input_.as<float>(), weights_->as<float>(), bias_.as<float>(), output_.as<float>(), map_->outputs.as<int>(),
       map_->passes.as<SparsePass>(), map_->first_pass.as<unsigned>(), map_->blocks, columns_, depth_});
  stream_.synchronize();
}

void GpuConvolution::download(const sparse::Features<void>& output) {
  std::vector<float> sums(output.dtype == sparse::Dtype::kF32 ? 0 : output.rows * output.channels);
  stream_.download(output.dtype == sparse::Dtype::kF32 ? output.data : sums.data(), output_.data(), output_.size());
  stream_.synchronize();
  const cpu::Kernels& kernels = cpu::kernels();
  for (std::size_t at = 0; at < sums.size(); at += columns_) {
    if (output.dtype == sparse::Dtype::kF16) kernels.narrow(&sums[at], columns_, static_cast<F16*>(output.data) + at);
    if (output.dtype == sparse::Dtype::kBF16)
      kernels.narrow_bf16(&sums[at], columns_, static_cast<BF16*>(output.data) + at);
  }
}

}  // namespace

void convolve(Driver& driver, const sparse::Operands& operands) {
  GpuConvolution convolution(driver, operands);
  convolution.run();
  convolution.download(operands.output);
}

std::function<void()> resident_convolution(Driver& driver, const sparse::Operands& operands) {
  return [convolution = std::make_shared<GpuConvolution>(driver, operands)] { convolution->run(); };
}

}  // namespace strop::gpu
