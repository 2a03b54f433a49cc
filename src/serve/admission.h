#pragma once

#include <atomic>
#include <mutex>

#include "strop/model.h"

namespace strop::serve {

/// Bounds the requests that the server has in hand. The model itself decides which of them run and which wait.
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

  Admission(const Model& model, int most_waiting) : model_(model), most_waiting_(most_waiting) {}

  /// Those that run, and those that wait.
  int size() const { return places_; }
  /// Held while a large request is parsed and checked, so that many of them take no more memory than one.
  std::unique_lock<std::mutex> check_alone() { return std::unique_lock(checking_); }

 private:
  const Model& model_;
  int most_waiting_;
  std::atomic<int> places_ = 0;
  std::mutex checking_;
};

}  // namespace strop::serve
