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
  void truncate_sequence(int sequence, int length) override {
    if (length == 0) model_.caches.release(sequence);
  }
  std::size_t cache_bytes() const override { return model_.caches.bytes_in_use(); }
  std::optional<std::size_t> free_bytes() const override { return driver::free_device_bytes(); }
  // Steps after a stop token still cost their launches, and a stream of text pauses for a whole chain.
  int chain_steps() const override { return 8; }

 private:
  ResidentModel model_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const strop::Graph& graph, std::span<const MatrixSource> sources,
                                      const BackendOptions& options, const Poll& poll) {
  return std::make_unique<CudaBackend>(graph, sources, options, poll);
}

}  // namespace strop::cuda
