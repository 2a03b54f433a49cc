// The driver over host memory. Work runs as late as CUDA's rules allow, so that a missing wait gives a wrong result.

#include "cuda/driver.h"

#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "cuda/blas.h"
#include "cuda/stand_in/block.h"
#include "cuda/stand_in/guarded.h"

namespace strop::cuda {
namespace {

constexpr std::size_t kMemoryBytes = std::size_t{4} << 30;

using Work = std::function<void()>;
using WorkList = std::shared_ptr<std::vector<Work>>;

struct Queue {
  std::deque<Work> pending;
  std::uint64_t queued = 0;
  WorkList capture;
};

struct Mark {
  std::shared_ptr<Queue> queue;  ///< null until it is recorded
  std::uint64_t queued = 0;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
};

struct Allocation {
  Place place;
  std::unique_ptr<stand_in::Guarded> memory;
};

struct HostGpu {
  std::mutex mutex;
  std::map<std::uintptr_t, Allocation> allocations;
  std::size_t used = 0;
  std::map<void*, std::shared_ptr<Queue>> queues;
  std::string failure;  ///< of work that has run, until someone waits
};

HostGpu& host_gpu() {
  static auto* const never_freed = new HostGpu;
  return *never_freed;
}

thread_local enum class Capture { kNone, kActive, kInvalid } thread_capture = Capture::kNone;

void refuse_in_capture(const char* action) {
  if (thread_capture == Capture::kNone) return;
  thread_capture = Capture::kInvalid;
  fail("a capture cannot {}", action);
}

const Allocation* allocation_at(std::uintptr_t address) {
  auto found = host_gpu().allocations.upper_bound(address);
  if (found == host_gpu().allocations.begin()) return nullptr;
  --found;
  return address <= found->first + found->second.memory->size() ? &found->second : nullptr;
}

/// Nothing for ordinary host memory.
std::optional<Place> place_of(const void* data, std::size_t bytes) {
  const Allocation* allocation = allocation_at(reinterpret_cast<std::uintptr_t>(data));
  if (allocation == nullptr) return std::nullopt;
  const std::size_t room =
      allocation->memory->data() + allocation->memory->size() - static_cast<const std::byte*>(data);
  if (bytes > room) fail("out-of-bounds access: {} bytes where an allocation has {} left", bytes, room);
  return allocation->place;
}

void expect_on_device(const void* data, std::size_t bytes) {
  if (place_of(data, bytes) != Place::kDevice) fail("an address that must be on the device is not");
}

void run_until(Queue& queue, std::uint64_t queued) {
  while (queue.queued - queue.pending.size() < queued) {
    const Work work = std::move(queue.pending.front());
    queue.pending.pop_front();
    try {
      if (host_gpu().failure.empty()) work();
    } catch (const Error& error) {
      host_gpu().failure = error.what();
    }
  }
}

void report_failure() {
  if (!host_gpu().failure.empty()) throw Error(std::exchange(host_gpu().failure, {}));
}

void check_margins(const Allocation& allocation) {
  stand_in::Guarded& memory = *allocation.memory;
  if (memory.margins_intact() || !host_gpu().failure.empty()) return;
  host_gpu().failure = fmt::format("out-of-bounds write beside an allocation of {} bytes", memory.size());
  memory.mark_margins();
}

void finish(Queue& queue, std::uint64_t queued) {
  run_until(queue, queued);
  for (const auto& entry : host_gpu().allocations) check_margins(entry.second);
  report_failure();
}

void enqueue(void* stream, Work work) {
  Queue& queue = *static_cast<Queue*>(stream);
  if (queue.capture) return queue.capture->push_back(std::move(work));
  queue.pending.push_back(std::move(work));
  ++queue.queued;
}

// A copy of a kernel's argument in which host pointers lead nowhere, as on a GPU. They cannot just be refused, since
// stale padding may look like one, and g++ 12's __builtin_clear_padding also clears fields. Only the top of the address
// space is searched, where no pair of sizes is mistaken for one.
std::vector<std::byte> argument_on_device(const KernelCall& call) {
  constexpr std::uintptr_t kOutOfReach = 0xFFFF'8000'0000'0000;
  const auto* bytes = static_cast<const std::byte*>(call.argument);
  std::vector argument(bytes, bytes + call.argument_bytes);
  for (std::size_t offset = 0; offset + 8 <= argument.size(); offset += 8) {
    std::uintptr_t word = 0;
    std::memcpy(&word, &argument[offset], 8);
    if (word < 0x5500'0000'0000 || word >> 48 != 0 || allocation_at(word) != nullptr) continue;
    if (::msync(reinterpret_cast<void*>(word - word % ::sysconf(_SC_PAGESIZE)), 1, MS_ASYNC) != 0) continue;
    word |= kOutOfReach;
    std::memcpy(&argument[offset], &word, 8);
  }
  return argument;
}

void copy_now(const Copy& copy, bool leaves_device) {
  for (std::size_t row = 0; row < copy.rows; ++row) {
    const std::byte* from = static_cast<const std::byte*>(copy.from) + row * copy.from_stride;
    for (std::size_t at = 0; leaves_device && at + 4 <= copy.bytes; at += 4) {
      if (std::memcmp(from + at, &stand_in::kUnwritten, 4) != 0) continue;
      fail("byte {} of a download is uninitialised, or was computed from uninitialised memory", row * copy.bytes + at);
    }
    std::memcpy(static_cast<std::byte*>(copy.to) + row * copy.to_stride, from, copy.bytes);
  }
}

void sgemm_now(const Sgemm& call) {
  if (call.m == 0 || call.n == 0 || call.k == 0 || call.lda < call.m || call.ldb < call.k || call.ldc < call.m) {
    fail("sgemm was given an empty matrix, or a leading dimension that is too small");
  }
  expect_on_device(call.a, ((call.k - 1) * call.lda + call.m) * sizeof(float));
  expect_on_device(call.b, ((call.n - 1) * call.ldb + call.k) * sizeof(float));
  expect_on_device(call.c, ((call.n - 1) * call.ldc + call.m) * sizeof(float));
  for (std::size_t j = 0; j < call.n; ++j) {
    for (std::size_t i = 0; i < call.m; ++i) {
      double sum = 0;
      for (std::size_t l = 0; l < call.k; ++l) sum += double{call.a[i + l * call.lda]} * call.b[l + j * call.ldb];
      call.c[i + j * call.ldc] = static_cast<float>(sum);
    }
  }
}

template <class T>
Handle own(T object) {
  return {new T(std::move(object)), [](void* handle) { delete static_cast<T*>(handle); }};
}

class StandInDriver final : public CudaDriver {
 public:
  const DeviceInfo& info() const override { return info_; }
  const Kernels& kernels() const override { return kernel_table(); }
  std::size_t shared_bytes() const override { return stand_in::kMaxSharedBytes; }

  void* allocate(Place place, std::size_t bytes) override {
    const std::lock_guard lock(host_gpu().mutex);
    refuse_in_capture("allocate");
    if (bytes > kMemoryBytes - host_gpu().used) return nullptr;
    auto memory = std::make_unique<stand_in::Guarded>(bytes, 256);
    std::byte* const data = memory->data();
    stand_in::mark_unwritten(data, bytes);
    host_gpu().allocations.emplace(reinterpret_cast<std::uintptr_t>(data), Allocation{place, std::move(memory)});
    host_gpu().used += bytes;
    return data;
  }

  void release(Place, void* data) override {
    const std::lock_guard lock(host_gpu().mutex);
    if (thread_capture != Capture::kNone) thread_capture = Capture::kInvalid;
    // It waits for nothing, so work that is still queued meets freed memory.
    const auto node = host_gpu().allocations.extract(reinterpret_cast<std::uintptr_t>(data));
    check_margins(node.mapped());
    host_gpu().used -= node.mapped().memory->size();
  }

  std::size_t free_bytes() override {
    const std::lock_guard lock(host_gpu().mutex);
    return kMemoryBytes - host_gpu().used;
  }

  Handle make_stream() override {
    const std::lock_guard lock(host_gpu().mutex);
    const auto queue = std::make_shared<Queue>();
    host_gpu().queues.emplace(queue.get(), queue);
    return {queue.get(), [](void* stream) {
              const std::lock_guard closing(host_gpu().mutex);
              const std::shared_ptr<Queue> last = host_gpu().queues.extract(stream).mapped();
              run_until(*last, last->queued);
            }};
  }

  void synchronize_stream(void* stream) override {
    const std::lock_guard lock(host_gpu().mutex);
    refuse_in_capture("synchronise");
    finish(*static_cast<Queue*>(stream), static_cast<Queue*>(stream)->queued);
  }

  void copy(void* stream, const Copy& copy) override {
    const std::lock_guard lock(host_gpu().mutex);
    if (copy.rows > 1 && std::min(copy.to_stride, copy.from_stride) < copy.bytes) fail("a copy's rows overlap");
    const std::size_t to_bytes = (copy.rows - 1) * copy.to_stride + copy.bytes;
    const std::size_t from_bytes = (copy.rows - 1) * copy.from_stride + copy.bytes;
    const std::optional<Place> to = place_of(copy.to, to_bytes), from = place_of(copy.from, from_bytes);
    const bool to_device = to == Place::kDevice, from_device = from == Place::kDevice;
    const Direction actual = !from_device ? Direction::kToDevice
                             : to_device  ? Direction::kWithinDevice
                                          : Direction::kToHost;
    if ((!to_device && !from_device) || copy.direction != actual) {
      fail("a copy's addresses are not where its direction says");
    }
    const auto* source = static_cast<const std::byte*>(copy.from);
    const auto* target = static_cast<const std::byte*>(copy.to);
    if (copy.rows == 1 && source < target + to_bytes && target < source + from_bytes) fail("a copy's ranges overlap");

    if (!to || !from) refuse_in_capture("copy host memory that is not pinned");
    if (!from) {
      return enqueue(stream, [copy, to_bytes, staged = std::vector(source, source + from_bytes)] {
        expect_on_device(copy.to, to_bytes);
        Copy from_staged = copy;
        from_staged.from = staged.data();
        copy_now(from_staged, false);
      });
    }
    enqueue(stream, [=] {
      if (place_of(copy.to, to_bytes) != to || place_of(copy.from, from_bytes) != from)
        fail("a copy uses freed memory");
      copy_now(copy, !to_device);
    });
    if (!to) finish(*static_cast<Queue*>(stream), static_cast<Queue*>(stream)->queued);
  }

  void fill(void* stream, void* device, unsigned char byte, std::size_t bytes) override {
    const std::lock_guard lock(host_gpu().mutex);
    if ((reinterpret_cast<std::uintptr_t>(device) | bytes) % 4 != 0) fail("a fill is not of whole words");
    enqueue(stream, [=] {
      expect_on_device(device, bytes);
      std::memset(device, byte, bytes);
    });
  }

  void launch(void* stream, const KernelCall& call, const LaunchShape& shape) override {
    const std::lock_guard lock(host_gpu().mutex);
    enqueue(stream, [call, shape, frozen = argument_on_device(call)] {
      KernelCall with_frozen = call;
      with_frozen.argument = frozen.data();
      stand_in::run_grid(with_frozen, shape);
    });
  }

  Handle make_event() override { return own(Mark{}); }

  void record_event(void* stream, void* event) override {
    const std::lock_guard lock(host_gpu().mutex);
    refuse_in_capture("use an event");
    const auto time = std::make_shared<std::chrono::steady_clock::time_point>();
    enqueue(stream, [time] { *time = std::chrono::steady_clock::now(); });
    *static_cast<Mark*>(event) = {host_gpu().queues.at(stream), static_cast<Queue*>(stream)->queued, time};
  }

  void wait_for_event(void* stream, void* event) override {
    const std::lock_guard lock(host_gpu().mutex);
    refuse_in_capture("use an event");
    const Mark& mark = *static_cast<Mark*>(event);
    if (mark.queue) enqueue(stream, [mark] { run_until(*mark.queue, mark.queued); });
  }

  void synchronize_event(void* event) override {
    const std::lock_guard lock(host_gpu().mutex);
    refuse_in_capture("synchronise");
    const Mark& mark = *static_cast<Mark*>(event);
    if (mark.queue) finish(*mark.queue, mark.queued);
  }

  double seconds_between(void* start, void* end) override {
    const Mark &first = *static_cast<Mark*>(start), &second = *static_cast<Mark*>(end);
    if (!first.queue || !second.queue) fail("an event was timed but never recorded");
    return std::chrono::duration<double>(*second.time - *first.time).count();
  }

  void begin_capture(void* stream) override {
    const std::lock_guard lock(host_gpu().mutex);
    refuse_in_capture("begin another");
    thread_capture = Capture::kActive;
    static_cast<Queue*>(stream)->capture = std::make_shared<std::vector<Work>>();
  }

  Handle end_capture(void* stream) override {
    const std::lock_guard lock(host_gpu().mutex);
    WorkList recording = std::exchange(static_cast<Queue*>(stream)->capture, nullptr);
    if (std::exchange(thread_capture, Capture::kNone) == Capture::kInvalid) {
      fail("a capture was invalidated by a call that it does not allow, such as freeing memory");
    }
    return own(std::move(recording));
  }

  void replay(void* stream, void* recording) override {
    const std::lock_guard lock(host_gpu().mutex);
    refuse_in_capture("replay a graph");
    enqueue(stream, [list = *static_cast<WorkList*>(recording)] {
      for (const Work& work : *list) work();
    });
  }

 private:
  DeviceInfo info_{.device = Device::kCuda,
                   .name = "host stand-in",
                   .isa = "sm_80",
                   .driver = "0.0",
                   .multiprocessors = 4,
                   .memory_bytes = kMemoryBytes,
                   .largest_allocation = kMemoryBytes,
                   .cache_bytes = 64 << 10,
                   .chunk_rows = 512};
};

}  // namespace

std::unique_ptr<Driver> open_driver() { return std::make_unique<StandInDriver>(); }

std::string blas_version() { return "stand-in"; }

Handle make_blas(void*, std::size_t) { return own(0); }

void sgemm(void* stream, void*, const Sgemm& call) {
  const std::lock_guard lock(host_gpu().mutex);
  enqueue(stream, [call] { sgemm_now(call); });
}

}  // namespace strop::cuda
