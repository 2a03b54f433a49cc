#include "cuda/stand_in/block.h"

#include <algorithm>
#include <array>
#include <bit>
#include <csignal>
#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/float16.h"
#include "cuda/stand_in/fibre.h"

namespace strop::cuda::stand_in {

Position position;

namespace {

constexpr int kLanes = 32;
constexpr std::size_t kMaxStaticBytes = 48 << 10;

struct Thread {
  enum class State { kReady, kAtWarp, kAtBlock, kDone, kFailed };

  Fibre fibre;
  Dims index;
  State state;
  Site site;
  unsigned mask;
  int source;
  std::uint64_t value;
};
using State = Thread::State;

struct StaticShared {
  const void* key;
  std::unique_ptr<Guarded> memory;
  std::uint64_t last_block;
};

// The driver's lock lets one grid run at a time.
struct Multiprocessor {
  std::vector<std::unique_ptr<Thread>> threads;
  std::minstd_rand random;
  Guarded dynamic{kMaxSharedBytes, 16};
  std::vector<StaticShared> statics;
  std::uint64_t blocks_run = 0;

  const KernelCall* call = nullptr;
  std::size_t dynamic_bytes = 0, static_bytes = 0;
  Thread* running = nullptr;
  std::array<std::uint64_t, kLanes> exchanged{};
  int votes = 0;
  std::string failure;
};
// Never freed, as static objects may still hold a stream at exit.
Multiprocessor* multiprocessor = nullptr;

void thread_body() {
  while (true) {
    multiprocessor->call->call_on_host(multiprocessor->call->kernel, multiprocessor->call->argument);
    multiprocessor->running->state = State::kDone;
    Fibre::suspend();
  }
}

[[noreturn]] void abandon_thread(std::string_view what) {
  multiprocessor->failure = what;
  multiprocessor->running->state = State::kFailed;
  Fibre::suspend();
  std::abort();
}

/// While it lives, a kernel that touches a guard page or fails the compiler's alignment check is abandoned.
class FaultHandlers {
 public:
  FaultHandlers() {
    struct sigaction action {};
    action.sa_flags = SA_NODEFER;
    action.sa_handler = [](int signal) {
      if (multiprocessor->running == nullptr) std::abort();
      abandon_thread(signal == SIGSEGV ? "out-of-bounds access" : "misaligned access");
    };
    for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], &action, &previous_[i]);
  }
  ~FaultHandlers() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], &previous_[i], nullptr);
  }

 private:
  static constexpr std::array kSignals{SIGSEGV, SIGILL, SIGTRAP};
  std::array<struct sigaction, kSignals.size()> previous_{};
};

[[noreturn]] void fail_at(const Thread& thread, std::string_view what) {
  const Dims block = position.block, index = thread.index;
  fail("the kernel {}, block ({}, {}, {}), thread ({}, {}, {}): {}", multiprocessor->call->name, block.x, block.y,
       block.z, index.x, index.y, index.z, what);
}

std::string describe(const Thread& thread) {
  return thread.state == State::kDone ? "has returned"
                                      : fmt::format("waits at {}:{}", thread.site.file, thread.site.line);
}

bool wait_together(const Thread& a, const Thread& b) {
  return a.state == b.state && a.site.line == b.site.line && a.site.file == b.site.file;
}

/// Visits 0 to count - 1, forwards or backwards from a random start.
template <class Visit>
void in_varying_order(std::uint64_t count, Visit visit) {
  const std::uint64_t draw = multiprocessor->random();
  std::uint64_t at = draw / 2 % count;
  for (std::uint64_t i = 0; i < count; ++i, at = at + 1 == count ? 0 : at + 1) visit(draw % 2 ? at : count - 1 - at);
}

using Lanes = const std::unique_ptr<Thread>*;

/// Lets the lanes that wait with `first` go on, if all of its mask that have not returned are there.
bool release_lanes(Lanes lanes, int count, const Thread& first) {
  unsigned present = 0;
  for (int lane = 0; lane < count; ++lane) {
    if ((first.mask >> lane & 1) == 0 || lanes[lane]->state == State::kDone) continue;
    if (!wait_together(*lanes[lane], first) || lanes[lane]->mask != first.mask) return false;
    present |= 1U << lane;
  }
  multiprocessor->exchanged = {};
  for (unsigned rest = present; rest != 0; rest &= rest - 1) {
    Thread& thread = *lanes[std::countr_zero(rest)];
    if ((present >> thread.source & 1) == 0) fail_at(thread, "a shuffle reads a lane that takes no part in it");
    multiprocessor->exchanged[std::countr_zero(rest)] = thread.value;
    thread.state = State::kReady;
  }
  return true;
}

/// Runs a warp as far ahead of the others as it can get, which is what shows a missing barrier.
void run_warp(Lanes lanes, int count) {
  while (true) {
    in_varying_order(count, [&](int lane) {
      Thread& thread = *lanes[lane];
      if (thread.state != State::kReady) return;
      position.thread = thread.index;
      position.lane = lane;
      multiprocessor->running = &thread;
      thread.fibre.resume();
      multiprocessor->running = nullptr;
      if (thread.state == State::kFailed) fail_at(thread, multiprocessor->failure);
    });
    const Thread* stuck = nullptr;
    bool released = false;
    for (int lane = 0; lane < count && !released; ++lane) {
      if (lanes[lane]->state != State::kAtWarp) continue;
      stuck = lanes[lane].get();
      released = release_lanes(lanes, count, *stuck);
    }
    if (stuck == nullptr) return;
    if (!released) fail_at(*stuck, fmt::format("divergent warp: it {} for lanes that never come", describe(*stuck)));
  }
}

void run_block(int size) {
  Multiprocessor& unit = *multiprocessor;
  ++unit.blocks_run;
  unit.static_bytes = 0;
  mark_unwritten(static_cast<std::byte*>(dynamic_shared_bytes()), unit.dynamic_bytes);
  while (true) {
    for (int i = 0; i < size; ++i) unit.threads[i]->state = State::kReady;
    in_varying_order(ceil_div(size, kLanes),
                     [&](int warp) { run_warp(&unit.threads[warp * kLanes], std::min(kLanes, size - warp * kLanes)); });
    const Thread& first = *unit.threads[0];
    unit.votes = 0;
    for (int i = 0; i < size; ++i) {
      const Thread& thread = *unit.threads[i];
      if (first.state == State::kDone ? thread.state != State::kDone : !wait_together(thread, first)) {
        fail_at(thread, fmt::format("divergent barrier: it {}, and thread 0 {}", describe(thread), describe(first)));
      }
      unit.votes += thread.value != 0;
    }
    if (first.state == State::kDone) return;
  }
}

Dims unflatten(std::uint64_t index, Dims size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

}  // namespace

void run_grid(const KernelCall& call, const LaunchShape& shape) {
  if (multiprocessor == nullptr) multiprocessor = new Multiprocessor;
  Multiprocessor& unit = *multiprocessor;
  const unsigned size = shape.block.x * shape.block.y * shape.block.z;
  while (unit.threads.size() < size) unit.threads.emplace_back(new Thread{})->fibre.restart(thread_body);
  for (unsigned i = 0; i < size; ++i) unit.threads[i]->index = unflatten(i, shape.block);
  unit.call = &call;
  unit.dynamic_bytes = round_up(shape.shared_bytes, 16);
  position.block_size = shape.block;
  position.grid_size = shape.grid;

  const FaultHandlers handlers;
  try {
    in_varying_order(std::uint64_t{shape.grid.x} * shape.grid.y * shape.grid.z, [&](std::uint64_t block) {
      position.block = unflatten(block, shape.grid);
      run_block(static_cast<int>(size));
    });
  } catch (const Error&) {
    for (unsigned i = 0; i < size; ++i) unit.threads[i]->fibre.restart(thread_body);
    throw;
  }
}

int meet_block(bool vote, Site site) {
  Thread& thread = *multiprocessor->running;
  thread.state = State::kAtBlock;
  thread.site = site;
  thread.value = vote;
  Fibre::suspend();
  return multiprocessor->votes;
}

const std::uint64_t* meet_warp(unsigned mask, std::uint64_t value, int source, Site site) {
  if ((mask >> position.lane & 1) == 0) abandon_thread("its lane is not in the mask that it passed");
  Thread& thread = *multiprocessor->running;
  thread.state = State::kAtWarp;
  thread.site = site;
  thread.mask = mask;
  thread.source = source;
  thread.value = value;
  Fibre::suspend();
  return multiprocessor->exchanged.data();
}

// The first lane to go on computes for all, while the others still hold their operands.
void multiply_in_warp(LaneOperands own, bool is_tf32, Site site) {
  const std::uint64_t* addresses = meet_warp(~0U, reinterpret_cast<std::uintptr_t>(&own), position.lane, site);
  if (own.sums == nullptr) return;
  if (std::count(addresses, addresses + kLanes, 0) != 0) abandon_thread("a lane takes no part in a product");
  LaneOperands* lanes[kLanes];
  std::memcpy(lanes, addresses, sizeof lanes);
  float a[16][16], b[16][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto value = [&](unsigned word, int i) {
      if (is_tf32) return std::bit_cast<float>(i % 2 == 0 ? word & 0xFFFFE000U : 0);
      return to_float(F16{static_cast<std::uint16_t>(word >> i % 2 * 16)});
    };
    const int g = lane / 4, k = lane % 4 * 2;
    for (int i = 0; i < 8; ++i) a[g + i / 2 % 2 * 8][k + i % 2 + i / 4 * 8] = value(lanes[lane]->a[i / 2], i);
    for (int i = 0; i < 4; ++i) b[k + i % 2 + i / 2 * 8][g] = value(lanes[lane]->b[i / 2], i);
  }
  float products[16][8] = {};
  for (int k = 0; k < 16; k += is_tf32 ? 2 : 1) {
    for (int row = 0; row < 16; ++row) {
      for (int column = 0; column < 8; ++column) products[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float* sums = std::exchange(lanes[lane]->sums, nullptr);
    for (int i = 0; i < 4; ++i) sums[i] += products[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

void* static_shared(const void* key, std::size_t bytes, std::size_t alignment) {
  Multiprocessor& unit = *multiprocessor;
  auto found = std::find_if(unit.statics.begin(), unit.statics.end(), [&](const auto& one) { return one.key == key; });
  if (found == unit.statics.end())
    found = unit.statics.insert(found, {key, std::make_unique<Guarded>(bytes, alignment)});
  if (found->last_block != unit.blocks_run) {
    found->last_block = unit.blocks_run;
    mark_unwritten(found->memory->data(), bytes);
    unit.static_bytes += bytes;
    if (unit.static_bytes > kMaxStaticBytes || unit.static_bytes + unit.dynamic_bytes > kMaxSharedBytes) {
      abandon_thread("too much shared memory");
    }
  }
  return found->memory->data();
}

void* dynamic_shared_bytes() {
  return multiprocessor->dynamic.data() + kMaxSharedBytes - multiprocessor->dynamic_bytes;
}

void misaligned() { abandon_thread("misaligned access"); }

}  // namespace strop::cuda::stand_in
