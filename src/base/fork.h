#pragma once

#include <pthread.h>

#include <mutex>

// A forked child has only the thread that forked it, and copies of whatever the others held.
namespace strop {

/// How many forks lie between the first call of this, in any ancestor, and this process.
int count_forks();

/// A process-wide mutex for each `Owner`. A fork waits for it, so no child starts with it locked.
template <class Owner>
std::mutex& process_mutex() {
  static std::mutex mutex;
  static const int registered = ::pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  static_cast<void>(registered);
  return mutex;
}

}  // namespace strop
