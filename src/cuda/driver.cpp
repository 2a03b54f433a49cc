#include "cuda/driver.h"

#include "base/error.h"

namespace strop::cuda {

void queue_kernel(Stream& stream, const KernelCall& call, const LaunchShape& shape) {
  auto& driver = static_cast<CudaDriver&>(stream.driver());
  const auto& [grid, block, shared_bytes, starts_early] = shape;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  if (grid.x > 0x7FFFFFFFU || grid.y > 65535 || grid.z > 65535) {
    fail("the kernel {} needs {}x{}x{} blocks, more than a GPU launches", call.name, grid.x, grid.y, grid.z);
  }
  const double threads = 1.0 * block.x * block.y * block.z;
  if (threads < 1 || threads > 1024 || block.z > 64) {
    fail("the kernel {} needs {}x{}x{} threads in a block; a GPU runs 1 to 1024", call.name, block.x, block.y, block.z);
  }
  if (shared_bytes > driver.shared_bytes()) {
    fail("the kernel {} needs {} bytes of shared memory, and this GPU has {}", call.name, shared_bytes,
         driver.shared_bytes());
  }
  driver.launch(stream.handle(), call, shape);
}

}  // namespace strop::cuda
