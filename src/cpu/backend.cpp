#include "cpu/backend.h"

#include <algorithm>
#include <map>

#include "cpu/active_tuning.h"
#include "cpu/panels.h"
#include "cpu/replay.h"

namespace strop::cpu {
namespace {

Panels in_place(const MatrixSource& source, const MatrixLayout& layout) {
  if (source.packed) return packed_panels(layout, source.data);
  const std::size_t element = info(source.format).element_bytes();
  return {source.data, kPanelWidth * source.column_stride * element, source.depth_stride * element,
          layout.storage == Storage::kColumns};
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Graph& graph, std::span<const MatrixSource> sources, const Kernels& kernels, int threads,
             const Poll& poll, const std::string& tuning)
      : device_(graph, kernels, threads) {
    device_.schedules = load_schedules(tuning, device_.pool.size());
    device_.matrices.resize(sources.size());
    Sources urgent;
    for (std::size_t id = 0; id < sources.size(); ++id) {
      MatrixLayout layout = graph.matrices[id];
      const std::optional<Storage> storage = storage_in_place(sources[id], layout);
      (!storage ? urgent : sources[id].packed ? mapped_ : unpacked_).emplace(id, sources[id]);
      if (!storage) continue;
      layout.storage = *storage;
      device_.matrices[id] = {layout};
      for (int index = 0; index < layout.experts; ++index)
        device_.matrices[id].experts.push_back(in_place(sources[id].expert(layout, index), layout));
    }
    pack_all(urgent, poll);
  }

  int threads() const override { return device_.pool.size(); }

  void settle(const Poll& poll) override { pack_all(unpacked_, poll); }

  std::unique_ptr<Executable> prepare(Program program) override { return make_replay(device_, std::move(program)); }

  void copy_sequence(int from, int to, int length) override {
    if (from == to) return;
    device_.reserve_sequence(std::max(from, to));
    for (std::size_t id = 0; id < device_.graph.caches.size(); ++id) {
      if (device_.graph.caches[id].kind != CacheKind::kCausal) continue;
      device_.caches[to][id].share(device_.caches[from][id], length);
    }
  }

  void copy_states(int from, int to) override {
    device_.reserve_sequence(std::max(from, to));
    device_.states[to] = device_.states[from];
  }

  void truncate_sequence(int sequence, int length) override {
    if (sequence >= std::ssize(device_.caches)) return;
    for (KvCache& cache : device_.caches[sequence]) cache.truncate(length);
    if (length == 0) std::ranges::fill(device_.states[sequence], RecurrentState{});
  }

  std::size_t cache_bytes() const override { return device_.pages.bytes_in_use(); }

 private:
  using Sources = std::map<std::size_t, MatrixSource>;

  // Empties `sources`. They get one allocation, so that small matrices lie in huge pages too.
  void pack_all(Sources& sources, const Poll& poll) {
    const auto room = [&](std::size_t id) { return round_up(device_.graph.matrices[id].bytes(), kCacheLine); };
    std::size_t total = 0;
    for (const auto& entry : sources) total += room(entry.first);
    if (total == 0) return;
    std::byte* target = weights_.emplace_back(total).data();
    Sources::node_type previous;
    while (!sources.empty()) {
      const auto next = sources.begin();
      if (poll) poll();
      const MatrixLayout& layout = device_.graph.matrices[next->first];
      pack_matrix(next->second, layout, target, device_.pool);
      Matrix& matrix = device_.matrices[next->first] = {layout};
      for (int index = 0; index < layout.experts; ++index)
        matrix.experts.push_back(packed_panels(layout, target + index * layout.expert_bytes()));
      target += room(next->first);
      // Two projections' experts may take turns in a file, and a fault maps the pages around it too.
      if (previous) release_source(previous.mapped(), device_.graph.matrices[previous.key()]);
      previous = sources.extract(next);
    }
  }

  Device device_;
  std::vector<Buffer> weights_;
  Sources unpacked_;  ///< read in place until settle()
  Sources mapped_;    ///< packed in their file, and read there for good
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Graph& graph, std::span<const MatrixSource> sources, const Kernels& kernels,
                                      int threads, const Poll& poll, const std::string& tuning) {
  return std::make_unique<CpuBackend>(graph, sources, kernels, threads, poll, tuning);
}

}  // namespace strop::cpu
