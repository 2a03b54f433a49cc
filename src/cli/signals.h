#pragma once

#include <csignal>
#include <exception>
#include <initializer_list>
#include <utility>
#include <vector>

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

}  // namespace strop::cli
