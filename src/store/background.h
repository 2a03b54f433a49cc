#pragma once

#include <sys/types.h>

#include <functional>
#include <future>
#include <memory>

#include "strop/store.h"

namespace strop::store {

/// Runs one job at a time on another thread.
class Background {
 public:
  Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  /// Waits for the job, and drops its error.
  ~Background();

  /// Waits for the job before it.
  void start(std::function<void()> job);
  /// Throws what the job threw. If `poll` throws, the job goes on. In a forked child, which lacks the thread, it fails.
  void wait(const Poll& poll = {});

 private:
  pid_t process_;
  std::unique_ptr<std::future<void>> job_;
};

}  // namespace strop::store
