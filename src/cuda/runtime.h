#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

/// Marks the declaration of a function that a .cu file defines. A build without nvcc links without those files, and
/// cannot reach them: each such function takes a Stream, and there none can be made.
#ifdef STROP_WITHOUT_NVCC
#define STROP_LAUNCHER [[gnu::weak]]
#else
#define STROP_LAUNCHER
#endif

/// The first visible GPU. Every call is checked and throws Error, which holds the reason if there is no usable GPU.
/// An object serves one thread at a time.
namespace strop::cuda {

/// Why no GPU can be used, or nothing if one can. Does not throw.
std::optional<std::string> unavailable_reason();

struct DeviceInfo {
  std::string name;
  int capability;  ///< 90 for sm_90
  int multiprocessors;
  std::size_t memory_bytes;
  std::size_t l2_bytes;
  std::size_t shared_bytes;  ///< the most that one block may use
  double peak_flops;         ///< fp32, without tensor cores, at the nominal clock
  int driver_version;        ///< 13000 for CUDA 13.0
};
const DeviceInfo& device_info();

enum class Place { kDevice, kPinned };

/// Uninitialised memory, aligned to 256 bytes. No queued work may use it when it is freed.
template <Place kPlace>
class Memory {
 public:
  Memory() = default;
  /// If the memory cannot be had, the Error says how much `purpose`, such as "the KV cache", needed.
  Memory(std::size_t size, std::string_view purpose);

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return data_ ? size_ : 0; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

 private:
  struct Free {
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Free> data_;
  std::size_t size_ = 0;
};
using DeviceMemory = Memory<Place::kDevice>;
/// Host memory that copies reach without the host's help.
using PinnedMemory = Memory<Place::kPinned>;

/// Owns one of the driver's objects.
using Handle = std::unique_ptr<void, void (*)(void*)>;

class Event {
 public:
  Event();
  /// Waits for the work that was queued before the last Stream::record.
  void synchronize() const;
  /// Device time between two recorded events. Waits for both.
  double seconds_since(const Event& start) const;

 private:
  friend class Stream;
  Handle handle_;
};

/// Recorded work. Addresses, sizes and kernel arguments are frozen; what lies at the addresses is read at each replay.
class Graph {
 private:
  friend class Stream;
  explicit Graph(Handle handle) : handle_(std::move(handle)) {}
  Handle handle_;
};

struct Dims {
  unsigned x = 1, y = 1, z = 1;
};

struct LaunchShape {
  Dims grid;                     ///< if it is empty, nothing runs; y and z go up to 65,535
  Dims block;                    ///< at most 1,024 threads
  std::size_t shared_bytes = 0;  ///< for dynamic_shared(); up to DeviceInfo::shared_bytes
  bool starts_early = false;     ///< see launch_early
};

/// A kernel and its one argument. `launch` in kernel.cuh fills it in.
struct KernelCall {
  const char* name;
  const void* kernel;
  const void* argument;
  std::size_t argument_bytes;
  void (*call_on_host)(const void* kernel, const void* argument);  ///< null under nvcc
};

/// A queue of work that runs in order, some time after the call that queued it. Its destructor waits for the work.
class Stream {
 public:
  Stream();

  /// Ordinary host memory has been read when this returns. Pinned memory is read when the copy runs.
  void upload(void* device, const void* host, std::size_t bytes);
  /// The bytes are there after synchronize(), or after an event that was recorded later.
  void download(void* host, const void* device, std::size_t bytes);
  /// Within the device. The ranges do not overlap.
  void copy(void* to, const void* from, std::size_t bytes);
  /// `rows` runs of `bytes` bytes, from or to the device or within it. Strides are in bytes.
  void copy_rows(void* to, std::size_t to_stride, const void* from, std::size_t from_stride, std::size_t bytes,
                 std::size_t rows);
  void fill(void* device, unsigned char byte, std::size_t bytes);
  void launch(const KernelCall& call, const LaunchShape& shape);

  void record(Event& event);
  /// Later work on this stream waits for the event's last record.
  void wait(const Event& event);
  /// Also reports a kernel that failed.
  void synchronize();
  /// Waits without reporting, before a destructor frees what queued work may use.
  void drain() noexcept;

  /// Records, without running it, what `enqueue` queues here: launches, fills, products, and copies whose host side is
  /// pinned. Meanwhile this thread may not allocate, free, synchronise, replay or use events.
  Graph capture(const std::function<void()>& enqueue);
  void replay(const Graph& graph);

 private:
  friend class Blas;
  Handle handle_;
};

/// out = a x b in fp32, for row-major matrices on the device. Strides are in elements.
struct Product {
  std::size_t rows, columns, depth;
  const float* a;  ///< [rows, depth]
  std::size_t a_stride;
  const float* b;  ///< [depth, columns]
  std::size_t b_stride;
  float* out;  ///< [rows, columns]
  std::size_t out_stride;
  bool b_transposed = false;  ///< b is [columns, depth], as a checkpoint's weights are
  bool accumulate = false;    ///< add to what `out` holds
};

/// cuBLASLt with TF32 off, loaded on first use. It has one workspace, so it serves one stream.
class Blas {
 public:
  /// Why the library cannot be loaded, or nothing if it can. Does not throw.
  static std::optional<std::string> unavailable_reason();
  static std::string version();

  Blas();
  /// May be captured. No size is 0.
  void multiply(Stream& stream, const Product& product);

 private:
  DeviceMemory workspace_;
  Handle handle_;
};

}  // namespace strop::cuda
