#pragma once

#include <atomic>

namespace strop::serve {

/// Bounds the requests that the server has in hand for one model. The model decides which of them run and which wait.
class Admission {
 public:
  /// Counts one request while it lives.
  class Place {
   public:
    /// Throws Refusal if the queue is full.
    explicit Place(Admission& admission);
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place() { --admission_.places_; }

   private:
    Admission& admission_;
  };

  explicit Admission(int most_waiting) : most_waiting_(most_waiting) {}

  void set_most_running(int requests) { most_running_ = requests; }
  /// Those that run, and those that wait.
  int size() const { return places_; }

 private:
  int most_waiting_;
  std::atomic<int> most_running_ = 1;
  std::atomic<int> places_ = 0;
};

}  // namespace strop::serve
