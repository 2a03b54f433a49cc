#include "base/fork.h"

#include <atomic>

namespace strop {

int count_forks() {
  static std::atomic<int> forks = 0;
  static const int registered = ::pthread_atfork(nullptr, nullptr, [] { ++forks; });
  static_cast<void>(registered);
  return forks;
}

}  // namespace strop
