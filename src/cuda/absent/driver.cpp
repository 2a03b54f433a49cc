#include "cuda/driver.h"

#include "strop/error.h"

// No device opens, so nothing but open_device and blas_version is ever called.
namespace strop::cuda::driver {
namespace {

[[noreturn]] void refuse() {
  throw Error("this build of Strop was made without nvcc; install the CUDA toolkit and build it again");
}

}  // namespace

DeviceInfo open_device() { refuse(); }
void* allocate(Place, std::size_t) { refuse(); }
void release(Place, void*) {}
std::size_t free_device_bytes() { refuse(); }
Handle make_stream() { refuse(); }
void synchronize_stream(void*) { refuse(); }
void copy(void*, const Copy&) { refuse(); }
void fill(void*, void*, unsigned char, std::size_t) { refuse(); }
void launch(void*, const KernelCall&, const LaunchShape&) { refuse(); }
Handle make_event() { refuse(); }
void record_event(void*, void*) { refuse(); }
void wait_for_event(void*, void*) { refuse(); }
void synchronize_event(void*) { refuse(); }
double seconds_between(void*, void*) { refuse(); }
void begin_capture(void*) { refuse(); }
Handle end_capture(void*) { refuse(); }
void replay(void*, void*) { refuse(); }
std::string blas_version() { refuse(); }
Handle make_blas(void*, std::size_t) { refuse(); }
void sgemm(void*, void*, const Sgemm&) { refuse(); }

}  // namespace strop::cuda::driver
