#include "cli/signals.h"

#include <atomic>

namespace strop::cli {
namespace {

std::atomic<bool> signal_came = false;

}  // namespace

CaughtSignals::CaughtSignals(std::initializer_list<int> numbers) {
  struct sigaction action {};
  action.sa_handler = [](int /*number*/) { signal_came = true; };
  action.sa_flags = SA_RESTART;
  for (const int number : numbers) {
    replaced_.push_back({number, {}});
    ::sigaction(number, &action, &replaced_.back().second);
  }
}

CaughtSignals::~CaughtSignals() {
  for (const auto& [number, action] : replaced_) ::sigaction(number, &action, nullptr);
}

void CaughtSignals::poll() {
  if (signal_came.exchange(false)) throw Interrupted();
}

}  // namespace strop::cli
