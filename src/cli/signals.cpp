#include "cli/signals.h"

#include <atomic>

namespace strop::cli {
namespace {

std::atomic<bool> signal_came = false;
std::atomic<int> deferred_signal = 0;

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

void clean_up_before_signals(const std::function<void(const Poll&)>& work) {
  std::vector<int> deferred;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    if (::sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
    action.sa_handler = [](int caught) { deferred_signal = caught; };
    action.sa_flags = SA_RESETHAND;
    ::sigaction(number, &action, nullptr);
    deferred.push_back(number);
  }
  const auto deliver = [&] {
    for (const int number : deferred) static_cast<void>(std::signal(number, SIG_DFL));
    if (deferred_signal != 0) static_cast<void>(std::raise(deferred_signal));
  };
  try {
    work([] {
      if (deferred_signal != 0) throw Interrupted();
    });
  } catch (const std::exception&) {
    deliver();
    throw;
  }
  deliver();
}

}  // namespace strop::cli
