#pragma once

#include <functional>
#include <string_view>

#include "gpu/driver.h"

// A driver's objects, each with one owner. Every call is checked and throws Error. An object serves one thread at a
// time.
namespace strop::gpu {

/// Throws Error, which says how much `purpose`, such as "the KV cache", needed and how much there is.
[[noreturn]] void fail_for_memory(Driver& driver, std::size_t bytes, std::string_view purpose);

/// Uninitialised memory, aligned to 256 bytes. No queued work may use it when it is freed.
template <Place kPlace>
class Memory {
 public:
  Memory() = default;
  /// `purpose` is for the Error if the memory cannot be had.
  Memory(Driver& driver, std::size_t size, std::string_view purpose);

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return data_ ? size_ : 0; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

 private:
  struct Free {
    Driver* driver;
    void operator()(std::byte* data) const { driver->release(kPlace, data); }
  };
  std::unique_ptr<std::byte, Free> data_;
  std::size_t size_ = 0;
};
using DeviceMemory = Memory<Place::kDevice>;
using PinnedMemory = Memory<Place::kPinned>;

class Event {
 public:
  explicit Event(Driver& driver) : driver_(&driver), handle_(driver.make_event()) {}
  /// Waits for the work that was queued before the last Stream::record.
  void synchronize() const { driver_->synchronize_event(handle_.get()); }
  /// Device time between two recorded events. Waits for both.
  double seconds_since(const Event& start) const;

 private:
  friend class Stream;
  Driver* driver_;
  Handle handle_;
};

/// Recorded launches. Addresses, sizes and arguments are frozen; what lies at the addresses is read at each replay.
class Recording {
 private:
  friend class Stream;
  explicit Recording(Handle handle) : handle_(std::move(handle)) {}
  Handle handle_;
};

/// A queue of work that runs in order, some time after the call that queued it. Its destructor waits for the work.
class Stream {
 public:
  explicit Stream(Driver& driver) : driver_(driver), handle_(driver.make_stream()) {}

  Driver& driver() const { return driver_; }
  const Kernels& kernels() const { return driver_.kernels(); }
  /// What Driver::make_stream gave.
  void* handle() const { return handle_.get(); }

  /// Ordinary host memory has been read when this returns. Pinned memory is read when the copy runs.
  void upload(void* device, const void* host, std::size_t bytes) { copy({Direction::kToDevice, device, host, bytes}); }
  /// The bytes are there after synchronize(). In pinned memory they also are after an event that was recorded later.
  void download(void* host, const void* device, std::size_t bytes) { copy({Direction::kToHost, host, device, bytes}); }
  /// Within the device. The ranges do not overlap.
  void copy(void* to, const void* from, std::size_t bytes) { copy({Direction::kWithinDevice, to, from, bytes}); }
  /// It may be empty.
  void copy(const Copy& copy);
  /// The address and the size are multiples of four.
  void fill(void* device, unsigned char byte, std::size_t bytes);

  void record(Event& event) { driver_.record_event(handle(), event.handle_.get()); }
  /// Later work on this stream waits for the event's last record.
  void wait(const Event& event) { driver_.wait_for_event(handle(), event.handle_.get()); }
  /// Also reports a kernel that failed.
  void synchronize() { driver_.synchronize_stream(handle()); }
  /// Waits without reporting, before a destructor frees what queued work may use.
  void drain() noexcept;

  /// Records, without running them, the launches that `enqueue` queues here. Meanwhile this thread may not allocate,
  /// free, synchronise, replay or use events.
  Recording capture(const std::function<void()>& enqueue);
  void replay(const Recording& recording) { driver_.replay(handle(), recording.handle_.get()); }

 private:
  Driver& driver_;
  Handle handle_;
};

}  // namespace strop::gpu
