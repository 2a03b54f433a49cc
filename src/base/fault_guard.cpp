#include "base/fault_guard.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>

namespace strop {

// A signal handler can take no lock, so the slots form a list that only grows, and free ones are used again.
struct FaultGuard::Slot {
  std::atomic<bool> taken = true;
  std::atomic<bool> tripped = false;
  std::atomic<const std::byte*> begin = nullptr;  // set last and cleared first
  std::atomic<std::size_t> size = 0;
  Slot* next = nullptr;
};

namespace {

std::atomic<FaultGuard::Slot*> first_slot = nullptr;
struct sigaction displaced_action;

bool replace_with_zeros(const void* address) {
  for (FaultGuard::Slot* slot = first_slot; slot != nullptr; slot = slot->next) {
    const std::byte* begin = slot->begin;
    const std::size_t size = slot->size;
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(begin);
    if (begin == nullptr || offset >= size || slot->begin != begin) continue;
    slot->tripped = true;
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    return ::mmap(const_cast<std::byte*>(begin), size, PROT_READ, kFlags, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* signal, void* /*context*/) {
  const int saved_errno = errno;
  const bool is_fault = signal->si_code == BUS_ADRERR || signal->si_code == BUS_OBJERR || signal->si_code == BUS_ADRALN;
  if (!is_fault || !replace_with_zeros(signal->si_addr)) {
    // The displaced handler may hand the signal back, so it gets only one turn.
    ::sigaction(number, &displaced_action, nullptr);
    displaced_action = {};
    // A fault comes again by itself when this returns.
    if (!is_fault) static_cast<void>(::raise(number));
  }
  errno = saved_errno;
}

// Done for every map, because Python's faulthandler and torch's loader processes put their own handlers in its place.
void install_bus_error_handler() {
  static std::atomic<bool> busy = false;
  if (busy.exchange(true)) return;
  struct sigaction action {};
  if (::sigaction(SIGBUS, nullptr, &action) == 0 && action.sa_sigaction != on_bus_error) {
    displaced_action = action;
    action = {};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    ::sigaction(SIGBUS, &action, nullptr);
  }
  busy = false;
}

FaultGuard::Slot* take_slot() {
  for (FaultGuard::Slot* slot = first_slot; slot != nullptr; slot = slot->next) {
    if (!slot->taken.exchange(true)) return slot;
  }
  auto* slot = new FaultGuard::Slot{.next = first_slot};
  while (!first_slot.compare_exchange_weak(slot->next, slot)) {
  }
  return slot;
}

}  // namespace

FaultGuard::FaultGuard(std::span<const std::byte> map) : slot_(take_slot()) {
  install_bus_error_handler();
  slot_->tripped = false;
  slot_->size = map.size();
  slot_->begin = map.data();
}

FaultGuard::~FaultGuard() {
  slot_->begin = nullptr;
  slot_->taken = false;
}

bool FaultGuard::tripped() const { return slot_->tripped; }

}  // namespace strop
