#pragma once

#include <csignal>
#include <exception>
#include <functional>
#include <initializer_list>
#include <utility>
#include <vector>

#include "strop/poll.h"

namespace strop::cli {

class Interrupted : public std::exception {};

/// While it lives, these signals do not end the process but make poll() throw. One may live at a time.
class CaughtSignals {
 public:
  CaughtSignals(std::initializer_list<int> numbers);
  CaughtSignals(const CaughtSignals&) = delete;
  CaughtSignals& operator=(const CaughtSignals&) = delete;
  ~CaughtSignals();

  /// Throws Interrupted if a signal has come since it last did.
  static void poll();

 private:
  std::vector<std::pair<int, struct sigaction>> replaced_;
};

/// For work whose unfinished files can take gigabytes. Ctrl-C, SIGTERM and SIGHUP make its poll throw, so that its
/// destructors run, and then end the process as they would have. A second signal of a kind ends it at once.
void clean_up_before_signals(const std::function<void(const Poll&)>& work);

}  // namespace strop::cli
