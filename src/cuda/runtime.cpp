#include "cuda/runtime.h"

#include "base/error.h"
#include "cuda/driver.h"

namespace strop::cuda {
namespace {

// What NVIDIA recommends for Hopper, and more than earlier GPUs ask for.
constexpr std::size_t kBlasWorkspaceBytes = 32 << 20;

struct OpenedDevice {
  DeviceInfo info;
  std::optional<std::string> failure;
};

const OpenedDevice& opened_device() {
  static const OpenedDevice device = []() -> OpenedDevice {
    try {
      return {driver::open_device()};
    } catch (const Error& error) {
      return {{}, error.what()};
    }
  }();
  return device;
}

Handle on_open_device(Handle (*make)()) {
  device_info();
  return make();
}

double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

void check_limits(const char* name, const LaunchShape& shape) {
  const auto& [grid, block, shared_bytes, starts_early] = shape;
  if (grid.x > 0x7FFFFFFFU || grid.y > 65535 || grid.z > 65535) {
    fail("the kernel {} needs {}x{}x{} blocks, more than a GPU launches", name, grid.x, grid.y, grid.z);
  }
  const double threads = 1.0 * block.x * block.y * block.z;
  if (threads < 1 || threads > 1024 || block.z > 64) {
    fail("the kernel {} needs {}x{}x{} threads in a block; a GPU runs 1 to 1024", name, block.x, block.y, block.z);
  }
  if (shared_bytes > device_info().shared_bytes) {
    fail("the kernel {} needs {} bytes of shared memory, and this GPU has {}", name, shared_bytes,
         device_info().shared_bytes);
  }
}

}  // namespace

std::optional<std::string> unavailable_reason() { return opened_device().failure; }

const DeviceInfo& device_info() {
  const OpenedDevice& device = opened_device();
  if (device.failure) fail("the device cuda cannot be used: {}", *device.failure);
  return device.info;
}

template <Place kPlace>
Memory<kPlace>::Memory(std::size_t size, std::string_view purpose) : size_(size) {
  const DeviceInfo& device = device_info();
  if (size == 0) return;
  data_.reset(static_cast<std::byte*>(driver::allocate(kPlace, size)));
  if (data_) return;
  if (kPlace == Place::kPinned) fail("out of pinned host memory: {:.1f} MiB needed for {}", mebibytes(size), purpose);
  fail("out of GPU memory: {:.1f} MiB needed for {}, and {:.1f} of the {}'s {:.1f} MiB are free", mebibytes(size),
       purpose, mebibytes(driver::free_device_bytes()), device.name, mebibytes(device.memory_bytes));
}

template <Place kPlace>
void Memory<kPlace>::Free::operator()(std::byte* data) const {
  driver::release(kPlace, data);
}

template class Memory<Place::kDevice>;
template class Memory<Place::kPinned>;

Event::Event() : handle_(on_open_device(driver::make_event)) {}

void Event::synchronize() const { driver::synchronize_event(handle_.get()); }

double Event::seconds_since(const Event& start) const {
  start.synchronize();
  synchronize();
  return driver::seconds_between(start.handle_.get(), handle_.get());
}

Stream::Stream() : handle_(on_open_device(driver::make_stream)) {}

void Stream::upload(void* device, const void* host, std::size_t bytes) {
  if (bytes > 0) driver::copy(handle_.get(), {driver::Direction::kToDevice, device, host, bytes});
}

void Stream::download(void* host, const void* device, std::size_t bytes) {
  if (bytes > 0) driver::copy(handle_.get(), {driver::Direction::kToHost, host, device, bytes});
}

void Stream::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) driver::copy(handle_.get(), {driver::Direction::kWithinDevice, to, from, bytes});
}

void Stream::copy_rows(void* to, std::size_t to_stride, const void* from, std::size_t from_stride, std::size_t bytes,
                       std::size_t rows) {
  if (bytes == 0 || rows == 0) return;
  constexpr auto kAny = driver::Direction::kAny;
  if (to_stride == bytes && from_stride == bytes) return driver::copy(handle_.get(), {kAny, to, from, bytes * rows});
  driver::copy(handle_.get(), {kAny, to, from, bytes, rows, to_stride, from_stride});
}

void Stream::fill(void* device, unsigned char byte, std::size_t bytes) {
  if (bytes > 0) driver::fill(handle_.get(), device, byte, bytes);
}

void Stream::launch(const KernelCall& call, const LaunchShape& shape) {
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
  check_limits(call.name, shape);
  driver::launch(handle_.get(), call, shape);
}

void Stream::record(Event& event) { driver::record_event(handle_.get(), event.handle_.get()); }

void Stream::wait(const Event& event) { driver::wait_for_event(handle_.get(), event.handle_.get()); }

void Stream::synchronize() { driver::synchronize_stream(handle_.get()); }

void Stream::drain() noexcept {
  try {
    synchronize();
  } catch (const Error&) {
    // A failure that matters ruins the context, and the next call reports it.
  }
}

Graph Stream::capture(const std::function<void()>& enqueue) {
  driver::begin_capture(handle_.get());
  try {
    enqueue();
  } catch (...) {
    try {
      driver::end_capture(handle_.get());
    } catch (const Error&) {
      // The first failure says more.
    }
    throw;
  }
  return Graph(driver::end_capture(handle_.get()));
}

void Stream::replay(const Graph& graph) { driver::replay(handle_.get(), graph.handle_.get()); }

std::optional<std::string> Blas::unavailable_reason() {
  try {
    version();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

std::string Blas::version() { return driver::blas_version(); }

Blas::Blas()
    : workspace_(kBlasWorkspaceBytes, "cuBLASLt's workspace"),
      handle_(driver::make_blas(workspace_.data(), workspace_.size())) {}

// A row-major matrix is its transpose in column-major order, so this asks for out' = b' x a'.
void Blas::multiply(Stream& stream, const Product& product) {
  driver::sgemm(stream.handle_.get(), handle_.get(),
                {.transpose_a = product.b_transposed,
                 .m = product.columns,
                 .n = product.rows,
                 .k = product.depth,
                 .a = product.b,
                 .lda = product.b_stride,
                 .b = product.a,
                 .ldb = product.a_stride,
                 .beta = product.accumulate ? 1.0F : 0.0F,
                 .c = product.out,
                 .ldc = product.out_stride});
}

}  // namespace strop::cuda
