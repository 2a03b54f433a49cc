#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>

#include "strop/model.h"

namespace strop::serve {

/// Gives the model to one request at a time, in order of arrival. The model's own lock would do for safety, but two
/// streams would then evict each other's KV cache at every token.
class Turns {
 public:
  /// The turn ends when the last copy goes.
  using Turn = std::shared_ptr<const void>;

  explicit Turns(int most_waiting) : most_waiting_(most_waiting) {}

  /// Waits, polling meanwhile. Throws Refusal at once if too many are waiting.
  Turn take(const Poll& poll);
  /// Those that wait, and the one whose turn it is.
  std::size_t size() const;

 private:
  class Place;

  std::size_t most_waiting_;
  mutable std::mutex mutex_;
  std::list<std::condition_variable> line_;
};

}  // namespace strop::serve
