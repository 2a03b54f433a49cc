#include "cpu/backend.h"

#include "cpu/replay.h"

namespace strop::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Graph& graph, std::span<const MatrixSource> sources, const Kernels& kernels, int threads,
             const Poll& poll)
      : device_(graph, kernels, threads) {
    // One allocation, so that small matrices lie in huge pages too.
    std::size_t total = 0;
    for (const MatrixLayout& matrix : graph.matrices) total += round_up(matrix.bytes(), kCacheLine);
    device_.weights = Buffer(total);
    std::byte* next = device_.weights.data();
    for (std::size_t id = 0; id < graph.matrices.size(); ++id) {
      if (poll) poll();
      pack_matrix(sources[id], graph.matrices[id], next, device_.pool);
      device_.matrices.push_back(next);
      next += round_up(graph.matrices[id].bytes(), kCacheLine);
    }
    for (const CacheLayout& cache : graph.caches) device_.caches.emplace_back(cache);
  }

  int threads() const override { return device_.pool.size(); }
  std::unique_ptr<Executable> prepare(Program program) override { return make_replay(device_, std::move(program)); }

 private:
  Device device_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Graph& graph, std::span<const MatrixSource> sources, const Kernels& kernels,
                                      int threads, const Poll& poll) {
  return std::make_unique<CpuBackend>(graph, sources, kernels, threads, poll);
}

}  // namespace strop::cpu
