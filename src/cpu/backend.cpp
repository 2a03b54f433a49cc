#include "cpu/backend.h"

#include <algorithm>
#include <map>

#include "cpu/active_tuning.h"
#include "cpu/replay.h"

namespace strop::cpu {
namespace {

Panels in_place(const MatrixSource& source, Storage storage) {
  const std::size_t element = info(source.format).element_bytes();
  return {source.data, kPanelWidth * source.column_stride * element, source.depth_stride * element,
          storage == Storage::kColumns};
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Graph& graph, std::span<const MatrixSource> sources, const Kernels& kernels, int threads,
             const Poll& poll, const std::string& tuning)
      : device_(graph, kernels, threads) {
    device_.schedules = load_schedules(tuning, device_.pool.size());
    // One allocation, so that small matrices lie in huge pages too.
    std::size_t total = 0;
    for (const MatrixLayout& layout : graph.matrices) {
      offsets_.push_back(total);
      total += round_up(layout.bytes(), kCacheLine);
    }
    weights_ = Buffer(total);
    device_.matrices.resize(sources.size());
    for (std::size_t id = 0; id < sources.size(); ++id) {
      MatrixLayout layout = graph.matrices[id];
      layout.storage = storage_in_place(sources[id], layout);
      if (layout.storage == Storage::kPanels) {
        pack(id, sources[id], poll);
      } else {
        device_.matrices[id] = {layout, in_place(sources[id], layout.storage)};
        unpacked_.emplace(id, sources[id]);
      }
    }
  }

  int threads() const override { return device_.pool.size(); }

  void settle(const Poll& poll) override {
    for (auto next = unpacked_.begin(); next != unpacked_.end(); next = unpacked_.erase(next))
      pack(next->first, next->second, poll);
  }

  std::unique_ptr<Executable> prepare(Program program) override { return make_replay(device_, std::move(program)); }

  void copy_sequence(int from, int to, int length) override {
    if (from == to) return;
    device_.reserve_sequence(std::max(from, to));
    for (std::size_t id = 0; id < device_.graph.caches.size(); ++id) {
      if (device_.graph.caches[id].kind != CacheKind::kCausal) continue;
      device_.caches[to][id].copy_from(device_.pages, device_.caches[from][id], length);
    }
  }

 private:
  void pack(std::size_t id, const MatrixSource& source, const Poll& poll) {
    if (poll) poll();
    const MatrixLayout& layout = device_.graph.matrices[id];
    std::byte* target = weights_.data() + offsets_[id];
    pack_matrix(source, layout, target, device_.pool);
    device_.matrices[id] = {layout, {target, layout.panel_bytes(), info(layout.format).block_bytes / kBlockDepth}};
  }

  Device device_;
  Buffer weights_;
  std::vector<std::size_t> offsets_;
  std::map<std::size_t, MatrixSource> unpacked_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Graph& graph, std::span<const MatrixSource> sources, const Kernels& kernels,
                                      int threads, const Poll& poll, const std::string& tuning) {
  return std::make_unique<CpuBackend>(graph, sources, kernels, threads, poll, tuning);
}

}  // namespace strop::cpu
