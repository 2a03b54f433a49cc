#include "gpu/backend.h"

#include "gpu/replay.h"

namespace strop::gpu {
namespace {

class GpuBackend final : public Backend {
 public:
  GpuBackend(Driver& driver, const Graph& graph, std::span<const MatrixSource> sources, const BackendOptions& options,
             const Poll& poll)
      : model_(driver, graph, sources, options, poll) {}

  int threads() const override { return model_.weights.threads(); }
  void settle(const Poll& /*poll*/) override {}
  std::unique_ptr<Executable> prepare(Program program) override { return make_replay(model_, std::move(program)); }
  void copy_sequence(int from, int to, int length) override { model_.caches.copy_sequence(from, to, length); }
  void copy_states(int from, int to) override { model_.caches.copy_states(from, to); }
  void truncate_sequence(int sequence, int length) override { model_.caches.truncate(sequence, length); }
  std::size_t cache_bytes() const override { return model_.caches.bytes_in_use(); }
  std::optional<std::size_t> free_bytes() const override { return model_.driver.free_bytes(); }
  int chunk_rows() const override { return model_.driver.info().chunk_rows; }
  // Steps after a stop token still cost their launches, and a stream of text pauses for a whole chain. A
  // recurrent state could undo only the last step of one.
  int chain_steps() const override { return model_.graph.states.empty() ? 8 : 1; }

 private:
  ResidentModel model_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(Driver& driver, const Graph& graph, std::span<const MatrixSource> sources,
                                      const BackendOptions& options, const Poll& poll) {
  return std::make_unique<GpuBackend>(driver, graph, sources, options, poll);
}

}  // namespace strop::gpu
