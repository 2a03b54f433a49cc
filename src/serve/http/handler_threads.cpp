#include "serve/http/handler_threads.h"

#include <algorithm>

#include "serve/exchange.h"

namespace strop::serve {

HandlerThreads::~HandlerThreads() {
  retire([](Worker&) { return true; });
}

void HandlerThreads::run(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  // Always the first, so that the others come to rest.
  auto worker = std::ranges::find_if(workers_, [](const Worker& known) { return !known.job; });
  if (worker == workers_.end()) {
    worker = workers_.emplace(workers_.end());
    try {
      worker->thread = std::thread([this, worker] { work(*worker); });
    } catch (const std::system_error&) {
      workers_.pop_back();
      throw Refusal(503, "out_of_threads", "the server cannot start another thread. Send the request again later");
    }
  }
  worker->job = std::move(job);
  worker->is_rested = false;
  worker->wake.notify_one();
}

void HandlerThreads::retire_idle() {
  retire([](Worker& worker) { return !worker.job && std::exchange(worker.is_rested, true); });
}

void HandlerThreads::work(Worker& worker) {
  std::unique_lock lock(mutex_);
  for (;;) {
    worker.wake.wait(lock, [&] { return worker.job || worker.retires; });
    if (!worker.job) return;
    lock.unlock();
    worker.job();
    lock.lock();
    worker.job = nullptr;
  }
}

void HandlerThreads::retire(const std::function<bool(Worker&)>& is_chosen) {
  std::unique_lock lock(mutex_);
  for (Worker& worker : workers_) {
    worker.retires = is_chosen(worker);
    if (worker.retires) worker.wake.notify_one();
  }
  lock.unlock();
  workers_.remove_if([](Worker& worker) {
    if (worker.retires) worker.thread.join();
    return worker.retires;
  });
}

}  // namespace strop::serve
