#include "serve/turns.h"

#include "base/error.h"
#include "serve/exchange.h"

namespace strop::serve {

class Turns::Place {
 public:
  explicit Place(Turns& turns) : turns_(turns) {
    const std::lock_guard lock(turns_.mutex_);
    if (turns_.line_.size() > turns_.most_waiting_) {
      throw Refusal(
          429, "queue_full",
          fmt::format(
              "the model is busy and the queue of {} is full. Send the request again later, or raise --max-queue",
              turns_.most_waiting_));
    }
    entry_ = turns_.line_.emplace(turns_.line_.end());
  }
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;
  ~Place() {
    const std::lock_guard lock(turns_.mutex_);
    turns_.line_.erase(entry_);
    if (!turns_.line_.empty()) turns_.line_.front().notify_one();
  }

  bool becomes_first_within(std::chrono::milliseconds time) {
    std::unique_lock lock(turns_.mutex_);
    return entry_->wait_for(lock, time, [&] { return entry_ == turns_.line_.begin(); });
  }

 private:
  Turns& turns_;
  std::list<std::condition_variable>::iterator entry_;
};

Turns::Turn Turns::take(const Poll& poll) {
  const auto place = std::make_shared<Place>(*this);
  while (!place->becomes_first_within(std::chrono::milliseconds(50))) poll();
  poll();
  return place;
}

std::size_t Turns::size() const {
  const std::lock_guard lock(mutex_);
  return line_.size();
}

}  // namespace strop::serve
