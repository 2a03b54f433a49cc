#include "cuda/blas.h"
#include "strop/error.h"

namespace strop::cuda {
namespace {

[[noreturn]] void refuse() {
  throw Error("this build of Strop was made without nvcc; install the CUDA toolkit and build it again");
}

}  // namespace

std::unique_ptr<Driver> open_driver() { refuse(); }
std::string blas_version() { refuse(); }
Handle make_blas(void*, std::size_t) { refuse(); }
void sgemm(void*, void*, const Sgemm&) { refuse(); }

}  // namespace strop::cuda
