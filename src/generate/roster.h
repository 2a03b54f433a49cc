#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "generate/request.h"
#include "runtime/session.h"

namespace strop {

/// Decides which requests take part in each pass, and who holds the cache's memory. Not thread-safe.
///
/// Memory goes first to the requests in the pass, oldest first, then to paused ones, and then to the prefix cache.
/// A request that loses its memory waits, and later computes its tokens again, which gives the same bits.
class Roster {
 public:
  /// `parallel` is as in LoadOptions.
  Roster(Session& session, int parallel);

  int parallel() const { return parallel_; }
  CacheUsage usage() const;

  void add(std::shared_ptr<Request> request) { waiting_.push_back(std::move(request)); }
  /// The requests for the next pass, in order of admission. There is one unless all are paused or have failed.
  std::span<Request* const> choose();
  /// Lets go of the requests that have ended or were cancelled.
  void retire_ended();
  void note_cancellation() { has_cancelled_ = true; }
  /// After a pass found no memory within the budget. False if there is nothing left to give up.
  bool lower_budget();
  /// Frees what it can for a sequence of so many tokens that is no request's.
  void make_room_for(std::size_t tokens);
  void clear_prefixes();

 private:
  std::size_t bytes_for(int tokens, bool of_source) const;
  std::size_t growth_of(const Request& request) const;
  bool make_room(std::size_t bytes);
  void give_up_memory(Request& request, bool is_whole);
  void preempt(const Request& request);
  bool fit_chosen();
  bool awaits_prefix(const Request& request) const;
  void attach_prefix(Request& request);
  bool has_place_for(const Request& request) const;
  void admit();

  struct CacheCost {
    const CacheLayout* layout;
    std::size_t page_bytes;
  };

  Session& session_;
  std::vector<CacheCost> costs_;
  int parallel_;
  std::size_t budget_;
  PrefixCache prefixes_;
  std::deque<std::shared_ptr<Request>> waiting_;
  std::vector<std::shared_ptr<Request>> running_;  ///< those that may hold memory, paused ones too
  bool has_cancelled_ = false;
  std::size_t preemptions_ = 0;
  std::vector<Request*> chosen_;
  std::size_t growth_ = 0;  ///< of the chosen
  int rows_ = 0;            ///< likewise, in a step
};

}  // namespace strop
