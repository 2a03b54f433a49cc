#include "gpu/runtime.h"

#include "base/error.h"

namespace strop::gpu {
namespace {

double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

void fail_for_memory(Driver& driver, std::size_t bytes, std::string_view purpose) {
  const DeviceInfo& device = driver.info();
  fail("out of GPU memory: {:.1f} MiB needed for {}, and {:.1f} of the {}'s {:.1f} MiB are free", mebibytes(bytes),
       purpose, mebibytes(driver.free_bytes()), device.name, mebibytes(device.memory_bytes));
}

template <Place kPlace>
Memory<kPlace>::Memory(Driver& driver, std::size_t size, std::string_view purpose)
    : data_(nullptr, {&driver}), size_(size) {
  if (size == 0) return;
  const DeviceInfo& device = driver.info();
  if (size <= device.largest_allocation) {
    data_.reset(static_cast<std::byte*>(driver.allocate(kPlace, size)));
  } else if (size <= device.memory_bytes) {
    fail("out of GPU memory: {:.1f} MiB needed for {}, and the {} gives at most {:.1f} MiB in one piece",
         mebibytes(size), purpose, device.name, mebibytes(device.largest_allocation));
  }
  if (data_) return;
  if (kPlace == Place::kPinned) fail("out of pinned host memory: {:.1f} MiB needed for {}", mebibytes(size), purpose);
  fail_for_memory(driver, size, purpose);
}

template class Memory<Place::kDevice>;
template class Memory<Place::kPinned>;

double Event::seconds_since(const Event& start) const {
  start.synchronize();
  synchronize();
  return driver_->seconds_between(start.handle_.get(), handle_.get());
}

void Stream::copy(const Copy& copy) {
  if (copy.bytes == 0 || copy.rows == 0) return;
  const bool dense = copy.to_stride == copy.bytes && copy.from_stride == copy.bytes;
  driver_.copy(handle(), dense ? Copy{copy.direction, copy.to, copy.from, copy.bytes * copy.rows} : copy);
}

void Stream::fill(void* device, unsigned char byte, std::size_t bytes) {
  if (bytes > 0) driver_.fill(handle(), device, byte, bytes);
}

void Stream::drain() noexcept {
  try {
    synchronize();
  } catch (const Error&) {
    // A failure that matters ruins the device, and the next call reports it.
  }
}

Recording Stream::capture(const std::function<void()>& enqueue) {
  driver_.begin_capture(handle());
  try {
    enqueue();
  } catch (...) {
    try {
      driver_.end_capture(handle());
    } catch (const Error&) {
      // The first failure says more.
    }
    throw;
  }
  return Recording(driver_.end_capture(handle()));
}

}  // namespace strop::gpu
