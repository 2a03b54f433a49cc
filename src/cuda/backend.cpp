#include "cuda/backend.h"

#include "cuda/driver.h"
#include "cuda/replay.h"

namespace strop::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(const strop::Graph& graph, std::span<const MatrixSource> sources, const BackendOptions& options,
              const Poll& poll)
      : model_(graph, sources, options, poll) {}

  int threads() const override { return model_.threads(); }
  void settle(const Poll& /*poll*/) override {}
  std::unique_ptr<Executable> prepare(Program program) override { return make_replay(model_, std::move(program)); }
  void copy_sequence(int from, int to, int length) override { model_.caches.copy_sequence(from, to, length); }
  void copy_states(int from, int to) override { model_.caches.copy_states(from, to); }
  void truncate_sequence(int sequence, int length) override {
    if (length == 0) model_.caches.release(sequence);
  }
  std::size_t cache_bytes() const override { return model_.caches.bytes_in_use(); }
  std::optional<std::size_t> free_bytes() const override { return driver::free_device_bytes(); }
  // A tile has 128 rows, so fewer would leave most multiprocessors without one. A small GPU has no room for the
  // values of so many.
  int chunk_rows() const override {
    constexpr std::size_t kLargeMemory = std::size_t{20} << 30;
    return device_info().memory_bytes >= kLargeMemory ? 2048 : 512;
  }
  // Steps after a stop token still cost their launches, and a stream of text pauses for a whole chain. A
  // recurrent state could undo only the last step of one.
  int chain_steps() const override { return model_.graph.states.empty() ? 8 : 1; }

 private:
  ResidentModel model_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const strop::Graph& graph, std::span<const MatrixSource> sources,
                                      const BackendOptions& options, const Poll& poll) {
  return std::make_unique<CudaBackend>(graph, sources, options, poll);
}

}  // namespace strop::cuda
