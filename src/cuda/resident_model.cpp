#include "cuda/resident_model.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/error.h"

namespace strop::cuda {
namespace {

// Weights that are rounded while loading take the plain counterpart of their format.
MatrixLayout layout_on_gpu(const MatrixLayout& layout, const MatrixSource& source) {
  const WeightFormat format = source.packed ? layout.format : plain_format(layout.format);
  if (info(format).is_rotated() || format > WeightFormat::kTernary)
    fail("{} is in the format {}, which CUDA cannot run. Use the CPU", source.name, info(format).name);
  return layout.in_format(format);
}

}  // namespace

std::size_t expanded_panel_bytes(int depth) { return MatrixLayout{WeightFormat::kF32, kPanelWidth, depth}.bytes(); }

ResidentModel::ResidentModel(const strop::Graph& model_graph, std::span<const MatrixSource> sources,
                             const BackendOptions& given, const Poll& poll)
    : graph(model_graph), options(given), caches(graph.caches, stream) {
  upload_weights(sources, poll);
}

// They get one allocation, so that a model too large for the GPU fails at once, and with its whole size.
void ResidentModel::upload_weights(std::span<const MatrixSource> sources, const Poll& poll) {
  constexpr std::size_t kAlignment = 256;
  std::size_t total = 0;
  for (std::size_t id = 0; id < sources.size(); ++id)
    total += round_up(layout_on_gpu(graph.matrices[id], sources[id]).bytes(), kAlignment);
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
  }
  ThreadPool pool(options.threads);
  threads_ = pool.size();
  Buffer packed;
  for (std::size_t id = 0; id < sources.size(); ++id) {
    if (poll) poll();
    const MatrixLayout layout = layout_on_gpu(graph.matrices[id], sources[id]);
    packed.reserve(layout.bytes());
    pack_matrix(sources[id], layout, packed.data(), pool);
    matrices_.push_back({upload(packed.data(), layout.bytes()), info(layout.format).block_bytes, layout.format,
                         layout.columns, layout.depth});
  }
  stream.synchronize();
}

ResidentModel::LargeProducts* ResidentModel::large_products() {
  static const bool installed = !Blas::unavailable_reason();
  if (!installed) return nullptr;
  if (!large_products_) {
    std::size_t bytes = 0;
    for (const MatrixLayout& layout : graph.matrices) {
      const std::size_t panel = expanded_panel_bytes(layout.depth);
      bytes = std::max({bytes, panel, std::min(panel * layout.panels(), options.expansion_bytes)});
    }
    large_products_ = LargeProducts{Blas(), DeviceMemory(bytes, "the weights of a large product")};
  }
  return &*large_products_;
}

}  // namespace strop::cuda
