#include "store/background.h"

#include <unistd.h>

#include <chrono>
#include <utility>

#include "base/error.h"

namespace strop::store {

Background::Background() : process_(::getpid()) {}

Background::~Background() {
  if (::getpid() != process_) static_cast<void>(job_.release());
}

void Background::start(std::function<void()> job) {
  wait();
  job_ = std::make_unique<std::future<void>>(std::async(std::launch::async, std::move(job)));
}

void Background::wait(const Poll& poll) {
  if (::getpid() != process_) {
    fail("a store's writer or batch iterator cannot be used after a fork. Make a new one in this process");
  }
  if (!job_) return;
  while (poll && job_->wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) poll();
  std::exchange(job_, nullptr)->get();
}

}  // namespace strop::store
