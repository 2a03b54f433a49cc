#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "strop/device.h"

namespace strop {
class Report;
}

namespace strop::gpu {

struct Kernels;

struct DeviceInfo {
  Device device;
  std::string name;
  std::string isa;     ///< such as "sm_90". With the name, it tells whose tuning a file holds
  std::string driver;  ///< its name and version, for reports
  /// How many blocks of threads run side by side. It only steers speed, so a guess will do.
  int multiprocessors;
  std::size_t memory_bytes;
  std::size_t largest_allocation;
  std::size_t cache_bytes = 64U << 20;  ///< of the largest cache; the default is a guess
  int chunk_rows;                       ///< as Backend::chunk_rows
};

/// Pinned memory is the host's, and copies reach it without the host's help. Kernels never do.
enum class Place { kDevice, kPinned };

/// Owns one of the driver's objects.
using Handle = std::unique_ptr<void, void (*)(void*)>;

enum class Direction { kToDevice, kToHost, kWithinDevice };

/// `rows` runs of `bytes` bytes, neither of them 0. Each side lies within one allocation or in ordinary host memory.
/// Ordinary memory has been read when the call returns, and has been written once the stream has been waited for.
struct Copy {
  Direction direction;
  void* to;
  const void* from;
  std::size_t bytes;
  std::size_t rows = 1;
  std::size_t to_stride = bytes;
  std::size_t from_stride = bytes;
};

/// One opened GPU, which each GPU back end implements. Everything else reaches it through the classes of runtime.h.
/// Threads may call it at once, each with streams of its own. Functions throw Error, except those that free something.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual const Kernels& kernels() const = 0;
  /// Adds what DeviceInfo lacks to the record of a machine.
  virtual void describe(Report& /*machine*/) const {}

  /// Aligned to 256 bytes, or null if the memory has run out. There may be thousands of small allocations.
  virtual void* allocate(Place place, std::size_t bytes) = 0;
  /// No queued work uses it, though a recording that will never be replayed may.
  virtual void release(Place place, void* data) = 0;
  virtual std::size_t free_bytes() = 0;

  /// Each piece of a stream's work sees all that the earlier ones wrote. None need start before somebody waits for it.
  /// The handle waits for the work when it goes.
  virtual Handle make_stream() = 0;
  virtual void synchronize_stream(void* stream) = 0;
  virtual void copy(void* stream, const Copy& copy) = 0;
  /// The address and the size are multiples of four.
  virtual void fill(void* stream, void* device, unsigned char byte, std::size_t bytes) = 0;

  /// An event may be recorded again and again, and stands for its last record.
  virtual Handle make_event() = 0;
  virtual void record_event(void* stream, void* event) = 0;
  virtual void wait_for_event(void* stream, void* event) = 0;
  virtual void synchronize_event(void* event) = 0;
  /// Both have happened.
  virtual double seconds_between(void* start, void* end) = 0;

  /// Until the capture ends, the stream's launches are recorded and not run. It gets no other work meanwhile.
  virtual void begin_capture(void* stream) = 0;
  /// Ends the capture even if it throws. The recording outlives its last replay's work.
  virtual Handle end_capture(void* stream) = 0;
  /// One recording may be queued several times before any of them has run.
  virtual void replay(void* stream, void* recording) = 0;
};

}  // namespace strop::gpu
