#include "generate/roster.h"

#include <algorithm>

#include "base/error.h"
#include "program/cache_size.h"

namespace strop {
namespace {

// A step's matmuls are at full speed with this many rows.
constexpr int kStepRows = 48;
constexpr std::size_t kMostPrefixes = 64;
// Waiting for another request to read a shared beginning costs a pass, so it has to save more than a few tokens.
constexpr int kWorthWaitingFor = 32;

int reusable_of(const Request& holder, std::span<const TokenId> held, const Request& asking) {
  return holder.reuse.reusable(held, asking.lanes.front().text.tokens(), asking.reuse.scope);
}

int reusable_now(const Request& holder, const Request& asking) {
  const Sequence& sequence = holder.lanes.front().sequence;
  return sequence.keepable(reusable_of(holder, sequence.tokens(), asking));
}

}  // namespace

Roster::Roster(Session& session, int parallel)
    : session_(session), parallel_(parallel), budget_(session.cache_budget()) {
  if (parallel < 0 || parallel > LoadOptions::kMostParallel)
    fail("parallel must be from 1 to {}, or 0 to follow free memory; found {}", LoadOptions::kMostParallel, parallel);
  const ModelGraph& model = session.model();
  for (const CacheLayout& cache : model.graph.caches)
    costs_.push_back({&cache, bytes_per_position(cache) * kPagePositions});
  if (parallel != 0) return;
  const int typical = std::min(model.encoder ? 128 : 512, model.dimensions.context_length);
  const std::size_t each = bytes_for(typical, false) + bytes_for(typical, true);
  parallel_ = static_cast<int>(std::clamp<std::size_t>(budget_ / std::max<std::size_t>(each, 1), 1, kStepRows));
}

CacheUsage Roster::usage() const {
  return {.running = static_cast<int>(running_.size()),
          .waiting = static_cast<int>(waiting_.size()),
          .prefixes = static_cast<int>(prefixes_.size()),
          .bytes = session_.cache_bytes(),
          .budget_bytes = budget_,
          .preemptions = preemptions_};
}

std::size_t Roster::bytes_for(int tokens, bool of_source) const {
  std::size_t bytes = of_source || tokens == 0 ? 0 : state_bytes(session_.model().graph);
  for (const auto& [layout, page_bytes] : costs_) {
    if ((layout->kind != CacheKind::kCausal) == of_source) bytes += page_bytes * pages_for(*layout, tokens);
  }
  return bytes;
}

// Its whole prompt, and for each lane one more page: the next, or the copy of a shared one.
std::size_t Roster::growth_of(const Request& request) const {
  std::size_t bytes = request.settings->beams * bytes_for(1, false);
  if (request.memory.length() == 0) bytes += bytes_for(static_cast<int>(request.own.source.size()), true);
  for (const Lane& lane : request.lanes) {
    if (lane.unread().size() > 1)
      bytes += bytes_for(lane.text.size(), false) - bytes_for(lane.sequence.length(), false);
  }
  return bytes;
}

// Takes no memory from the chosen.
bool Roster::make_room(std::size_t bytes) {
  while (session_.cache_bytes() + bytes > budget_) {
    if (prefixes_.evict()) continue;
    const auto idle = std::find_if(running_.rbegin(), running_.rend(), [&](const auto& request) {
      return std::ranges::find(chosen_, request.get()) == chosen_.end();
    });
    if (idle == running_.rend()) return false;
    preempt(**idle);
  }
  return true;
}

// Others could bring about a preemption, and so choose where an answer may be guessed from. It therefore marks no end.
void Roster::give_up_memory(Request& request, bool is_whole) {
  Sequence& sequence = request.lanes.front().sequence;
  // Only the request itself may reuse what its function made.
  if (request.own.source.empty() && !request.failure && !(is_whole && request.has_function())) {
    if (is_whole && sequence.length() > request.prompt_size) request.reuse.ends.insert(sequence.length());
    prefixes_.add(std::move(sequence), request.reuse);
  }
  for (Lane& lane : request.lanes) lane.sequence = {};
  request.memory = {};
}

void Roster::preempt(const Request& request) {
  const auto place = std::ranges::find(running_, &request, &std::shared_ptr<Request>::get);
  ++preemptions_;
  give_up_memory(**place, false);
  waiting_.push_front(std::move(*place));
  running_.erase(place);
}

// False if one had to leave. The oldest runs in any case, if the machine can hold it.
bool Roster::fit_chosen() {
  bool all_stay = true;
  while (!make_room(growth_) && chosen_.size() > 1) {
    const Request& youngest = *chosen_.back();
    growth_ -= growth_of(youngest);
    chosen_.pop_back();
    preempt(youngest);
    all_stay = false;
  }
  return all_stay;
}

bool Roster::awaits_prefix(const Request& request) const {
  if (!request.own.source.empty()) return false;
  int soon = 0;
  for (const Request* other : chosen_) {
    const Lane& lane = other->lanes.front();
    const int length = reusable_of(*other, lane.text.tokens(), request);
    if (length > lane.sequence.length()) soon = std::max(soon, length);
  }
  if (soon < kWorthWaitingFor) return false;
  int now = prefixes_.find(request.lanes.front().text.tokens(), request.reuse.scope);
  for (const auto& other : running_) now = std::max(now, reusable_now(*other, request));
  return soon >= now + kWorthWaitingFor;
}

void Roster::attach_prefix(Request& request) {
  if (!request.own.source.empty()) return;
  Lane& lane = request.lanes.front();
  int longest = prefixes_.find(lane.text.tokens(), request.reuse.scope);
  const Request* holder = nullptr;
  for (const auto& other : running_) {
    if (const int length = reusable_now(*other, request); length > longest) {
      longest = length;
      holder = other.get();
    }
  }
  if (holder == nullptr) {
    lane.sequence = prefixes_.take(lane.text.tokens(), request.reuse);
  } else {
    lane.sequence = holder->lanes.front().sequence.fork();
    request.reuse.inherit(holder->reuse, lane.sequence.truncate(longest));
  }
  if (!request.cached_tokens) request.cached_tokens = lane.sequence.length();
}

bool Roster::has_place_for(const Request& request) const {
  return chosen_.empty() ||
         (std::ssize(chosen_) < parallel_ && rows_ + request.settings->beams <= std::max(parallel_, kStepRows));
}

void Roster::admit() {
  // Sources wait for a few free places, so that one pass over the encoder's weights serves them all.
  if (session_.model().encoder && 8 * std::ssize(chosen_) > 7 * parallel_) return;
  if (session_.model().encoder && !chosen_.empty() && 8 * rows_ > 7 * std::max(parallel_, kStepRows)) return;
  int passed_over = 0;
  for (const bool bulk : {false, true}) {
    for (std::size_t index = 0; index < waiting_.size() && passed_over < parallel_;) {
      Request& request = *waiting_[index++];
      if (request.is_bulk != bulk || request.is_paused()) continue;
      if (!has_place_for(request)) return;
      if (awaits_prefix(request)) {
        ++passed_over;
        continue;
      }
      attach_prefix(request);
      running_.push_back(std::move(waiting_[--index]));
      waiting_.erase(waiting_.begin() + static_cast<std::ptrdiff_t>(index));
      chosen_.push_back(&request);
      growth_ += growth_of(request);
      rows_ += request.settings->beams;
      // A preemption changes the queue, and means that memory is short.
      const std::size_t queued = waiting_.size();
      if (!fit_chosen() || waiting_.size() != queued) return;
      session_.expect(request.lanes.front().unread());
    }
  }
}

std::span<Request* const> Roster::choose() {
  chosen_.clear();
  growth_ = 0;
  rows_ = 0;
  for (const auto& request : running_) {
    if (request->is_paused() || !has_place_for(*request)) continue;
    chosen_.push_back(request.get());
    growth_ += growth_of(*request);
    rows_ += request->settings->beams;
  }
  if (chosen_.empty() || fit_chosen()) admit();
  std::erase_if(chosen_, [&](Request* request) {
    try {
      session_.require_room_for(request->lanes.front().text.size());
    } catch (const Error&) {
      request->failure = std::current_exception();
      request->has_ended = true;
    }
    return request->has_ended;
  });
  return chosen_;
}

void Roster::retire_ended() {
  const auto retire_if_ended = [&](const std::shared_ptr<Request>& request) {
    if (!request->has_ended && !request->is_cancelled) return false;
    give_up_memory(*request, true);
    request->drafter.reset();
    request->retire();
    return true;
  };
  if (std::exchange(has_cancelled_, false)) std::erase_if(waiting_, retire_if_ended);
  if (std::erase_if(running_, retire_if_ended) == 0) return;
  // The latest stays whatever its size, so that one chat always finds its earlier turns.
  while (prefixes_.size() > kMostPrefixes || (prefixes_.size() > 1 && session_.cache_bytes() > budget_ / 2))
    prefixes_.evict();
  if (running_.empty() && waiting_.empty()) budget_ = session_.cache_budget();
}

bool Roster::lower_budget() {
  if (running_.size() <= 1 && prefixes_.size() == 0) return false;
  budget_ = std::min(budget_, session_.cache_bytes()) / 8 * 7;
  return true;
}

void Roster::make_room_for(std::size_t tokens) {
  const int length = static_cast<int>(std::min<std::size_t>(tokens, session_.model().dimensions.context_length));
  chosen_.clear();
  make_room(bytes_for(length, false) + bytes_for(length, true));
}

void Roster::clear_prefixes() {
  while (prefixes_.evict()) {
  }
}

}  // namespace strop
