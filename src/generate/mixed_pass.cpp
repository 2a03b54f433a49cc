#include "generate/mixed_pass.h"

#include <algorithm>
#include <cmath>

#include "base/system.h"
#include "runtime/forward.h"

namespace strop {
namespace {

// While a request is writing, others' prompts are read in chunks that take about this long. No chunking changes a bit.
constexpr double kPacedSeconds = 0.25;
constexpr int kFewestPacedRows = 16;
// With more requests in a pass, the weights are shared well already, and a guess costs more than it is likely to save.
constexpr std::size_t kMostDrafting = 4;

// The rows that bring its lanes to where each lacks only its last token, or a single lane to its end.
int backlog_of(const Request& request) {
  int rows = 0;
  for (const Lane& lane : request.lanes) rows += static_cast<int>(lane.unread().size()) - 1;
  return rows != 0 && request.lanes.size() == 1 ? rows + 1 : rows;
}

// A pass ends where a snapshot is due.
int readable_rows(const Request& request, const Graph& graph) {
  const int length = request.lanes.front().sequence.length();
  const auto due = request.snapshot_lengths.upper_bound(length);
  if (graph.states.empty() || due == request.snapshot_lengths.end()) return backlog_of(request);
  return std::min(backlog_of(request), *due - length);
}

Feed feed_of(const Request& request, Lane& lane, std::size_t rows, int last_rows) {
  return {.sequence = &lane.sequence,
          .tokens = lane.unread().first(rows),
          .last_rows = last_rows,
          .memory = request.own.source.empty() ? nullptr : &request.memory,
          .edits = request.edits()};
}

// A Chain bans stop tokens by the length of a row's history.
int shortest_history(const Request& request) {
  const int least = request.settings->min_tokens;
  return least == 0 ? 0
                    : static_cast<int>(std::min<std::int64_t>(least, request.own.max_tokens) + request.prompt_size - 1);
}

bool have_same_bans(const Request& a, const Request& b) {
  const auto bans = [](const SearchSettings& s) {
    return std::tie(s.stops, s.no_repeat_ngram, s.no_source_ngram, s.banned);
  };
  return shortest_history(a) == shortest_history(b) && bans(*a.settings) == bans(*b.settings);
}

}  // namespace

void MixedPass::encode_new_sources(std::span<Request* const> requests, const Poll& poll) {
  std::size_t rows = 0;
  const auto encode = [&] {
    if (!feeds_.empty()) encode_sources(session_, feeds_, poll);
    feeds_.clear();
    rows = 0;
  };
  feeds_.clear();
  for (Request* request : requests) {
    const std::vector<TokenId>& source = request->own.source;
    if (source.empty() || request->memory.length() != 0) continue;
    if (rows + source.size() > Backend::kMaxRows) encode();
    feeds_.push_back({.sequence = &request->memory, .tokens = source, .edits = request->edits()});
    rows += source.size();
  }
  encode();
}

// A device that can takes several greedy steps by itself, as far as it can apply every request's rules.
bool MixedPass::plan_chain() {
  const Request& first = *parts_.front().request;
  const auto can_join = [&](const Part& part) {
    const Request& request = *part.request;
    return request.is_greedy() && !request.takes_plain_step && backlog_of(request) == 0 &&
           have_same_bans(request, first);
  };
  int steps = session_.chain_steps();
  if (steps == 0 || !std::ranges::all_of(parts_, can_join)) return false;
  chain_rows_.clear();
  for (const Part& part : parts_) {
    const Request& request = *part.request;
    const ConstrainedTokens& text = request.lanes.front().text;
    // A forced token takes a step of its own, since the device would feed its own choice instead. A forced last one is
    // fed to nothing.
    steps = std::min(steps, text.mask().forced ? 1 : request.own.max_tokens - request.generated());
    // The host supplies an edit's rows for each step.
    if (request.edits() != nullptr && request.edits()->reaches(text.size() - 1)) steps = 1;
    const bool bans_prompt = request.own.source.empty() && request.settings->no_source_ngram != 0;
    chain_rows_.push_back({text.tokens(), bans_prompt ? text.tokens().first(request.prompt_size) : request.own.source});
  }
  chained_.assign(parts_.size() * steps, Chain::kNoToken);
  const SearchSettings& settings = *first.settings;
  chain_ = {.steps = steps,
            .rows = chain_rows_,
            .stops = settings.stops,
            .min_tokens = shortest_history(first),
            .no_repeat_ngram = settings.no_repeat_ngram,
            .no_source_ngram = settings.no_source_ngram,
            .banned = settings.banned,
            .chosen = chained_};
  return true;
}

void MixedPass::run_chain(const Poll& poll) {
  for (const Part& part : parts_) {
    Lane& lane = part.request->lanes.front();
    feeds_.push_back(feed_of(*part.request, lane, lane.unread().size(), 1));
    rules_.push_back(lane.text.mask().rule());
  }
  session_.run({.feeds = feeds_, .outputs = {&session_.model().choices, 1}, .rules = rules_, .chain = &chain_}, poll);
}

// The shortest prompts go first, and the oldest always gets a share. Returns the rows of all.
int MixedPass::share_prompt_rows() {
  std::vector<Part*> reading;
  for (Part& part : parts_) {
    if (backlog_of(*part.request) != 0) reading.push_back(&part);
  }
  is_paced_ = !reading.empty() && reading.size() < parts_.size();
  if (reading.empty()) return 0;
  const int writing = static_cast<int>(parts_.size() - reading.size());
  const int chunk = session_.chunk_rows();
  const int most = std::max(is_paced_ ? std::min(paced_rows_, chunk - writing) : chunk, kFewestPacedRows);
  int left = most;
  const auto give = [&](Part& part, int rows) {
    rows = std::min({rows, left, readable_rows(*part.request, session_.model().graph) - part.prompt_rows});
    part.prompt_rows += rows;
    left -= rows;
  };
  give(*reading.front(), most / 4);
  std::ranges::stable_sort(reading, {}, [](const Part* part) { return backlog_of(*part->request); });
  for (Part* part : reading) give(*part, left);
  return most - left;
}

void MixedPass::pace_prompts(int prompt_rows, double seconds) {
  if (!is_paced_ || (prompt_rows < paced_rows_ && seconds < kPacedSeconds)) return;
  paced_rows_ = static_cast<int>(prompt_rows * std::min(kPacedSeconds / seconds, 2.0));
}

// The first token comes with the prompt, and the second may wait for the weights to be packed.
void MixedPass::propose_draft(Part& part, const Poll& poll) {
  Request& request = *part.request;
  if (!request.drafter || request.takes_plain_step || backlog_of(request) != 0) return;
  if (request.input == Request::Input::kLogits && request.generated() < 2) return;
  part.draft =
      request.drafter->propose(request.lanes.front().text.tokens(), request.own.max_tokens - request.generated(), poll);
}

void MixedPass::add_feeds(Part& part) {
  Request& request = *part.request;
  const int backlog = backlog_of(request);
  part.gets_rows = backlog == 0 || (request.lanes.size() == 1 && part.prompt_rows == backlog);
  int left = part.prompt_rows;
  for (Lane& lane : request.lanes) {
    const std::span<const TokenId> unread = lane.unread();
    const int rows =
        part.gets_rows ? static_cast<int>(unread.size()) : std::min(left, static_cast<int>(unread.size()) - 1);
    left -= rows;
    if (rows != 0) feeds_.push_back(feed_of(request, lane, rows, part.gets_rows ? 1 : 0));
    if (part.gets_rows && input_ == Request::Input::kCandidates) rules_.push_back(request.rule(lane.text.mask()));
  }
  if (part.draft.empty()) return;
  part.drafted_tokens.assign(1, feeds_.back().tokens.front());
  part.drafted_tokens.insert(part.drafted_tokens.end(), part.draft.begin(), part.draft.end());
  feeds_.back().tokens = part.drafted_tokens;
  feeds_.back().last_rows = static_cast<int>(part.drafted_tokens.size());
  if (input_ != Request::Input::kCandidates) return;
  ConstrainedTokens ahead = request.lanes.front().text;
  part.drafted_masks.resize(part.draft.size());
  for (std::size_t i = 0; i < part.draft.size(); ++i) {
    ahead.append(part.draft[i]);
    part.drafted_masks[i] = ahead.mask();
    rules_.push_back(request.rule(part.drafted_masks[i]));
  }
}

void MixedPass::check_rows(Part& part, const Poll& poll) {
  Request& request = *part.request;
  for (std::size_t row = 0; row < request.lanes.size() + part.draft.size() && part.is_finite; ++row) {
    const float* values = part.rows + row * row_width_;
    part.is_finite = input_ == Request::Input::kLogits ? all_finite({values, row_width_}) : !std::isnan(*values);
    // Attention multiplies a later position's values by zero, so a NaN that only a wrong guess made spoils every row.
    if (part.is_finite || !part.draft.empty()) continue;
    const ModelInput input{request.lanes[row].text.tokens(), request.own.source, request.edits()};
    part.failure = std::make_exception_ptr(explain_non_finite(session_, input, poll));
  }
}

void MixedPass::run_rows(const Poll& poll) {
  const ModelGraph& model = session_.model();
  const int prompt_rows = share_prompt_rows();
  for (Part& part : parts_) {
    if (parts_.size() <= kMostDrafting && prompt_rows == 0) propose_draft(part, poll);
    add_feeds(part);
  }

  const ValueId output = input_ == Request::Input::kLogits ? model.logits : model.choices;
  row_width_ = model.graph.values[output].width;
  std::size_t rows = 0;
  for (const Feed& feed : feeds_) rows += feed.last_rows;
  outputs_.reserve(rows * row_width_ * sizeof(float));
  auto* next = outputs_.as<float>();
  const double start = now_seconds();
  session_.run({.feeds = feeds_, .outputs = {&output, 1}, .results = {&next, 1}, .rules = rules_}, poll);
  pace_prompts(prompt_rows, now_seconds() - start);
  try {
    for (Part& part : parts_) {
      Sequence& sequence = part.request->lanes.front().sequence;
      if (part.request->snapshot_lengths.contains(sequence.length())) sequence.snapshot();
      if (!part.gets_rows) continue;
      part.rows = next;
      next += (part.request->lanes.size() + part.draft.size()) * row_width_;
      check_rows(part, poll);
    }
  } catch (...) {
    // The rows will never be delivered, so their tokens have to be read again.
    for (const Feed& feed : feeds_) feed.sequence->truncate(feed.sequence->length() - feed.last_rows);
    throw;
  }
}

void MixedPass::run_parts(std::span<Request* const> requests, const Poll& poll) {
  parts_.clear();
  encode_new_sources(requests, poll);
  rules_.clear();
  // A program gives logits or candidates. Where both are wanted, they take turns.
  const auto other = std::ranges::find_if(requests, [&](const Request* request) { return request->input != input_; });
  if (other != requests.end()) input_ = (*other)->input;
  for (Request* request : requests) {
    if (request->input == input_) parts_.push_back({request});
  }
  is_chain_ = plan_chain();
  is_chain_ ? run_chain(poll) : run_rows(poll);
}

void MixedPass::compute(std::span<Request* const> requests, const Poll& poll) {
  session_.take_culprit();
  try {
    run_parts(requests, poll);
  } catch (const std::exception&) {
    // An edit's exception is for its own request. The others take this pass again.
    const BoundEdits* culprit = session_.take_culprit();
    if (culprit == nullptr) throw;
    is_chain_ = false;
    parts_ = {{.request = *std::ranges::find(requests, culprit, &Request::edits),
               .gets_rows = true,
               .failure = std::current_exception()}};
  }
}

// Each token is chosen from its own row, in order, so a draft changes no choice.
void MixedPass::deliver_rows(const Part& part) const {
  Request& request = *part.request;
  if (part.failure) std::rethrow_exception(part.failure);
  request.takes_plain_step = !part.is_finite;
  if (part.draft.empty()) return request.advance(part.rows);
  request.drafter->verified(part.is_finite);
  int used = request.lanes.front().text.size() - 1;
  for (std::size_t row = 0; part.is_finite && !request.has_ended && row <= part.draft.size(); ++row) {
    if (row > 0 && part.draft[row - 1] != request.lanes.front().text.tokens().back()) break;
    request.advance(part.rows + row * row_width_);
    ++used;
  }
  request.lanes.front().sequence.truncate(used);
}

void MixedPass::deliver_chain(const Part& part, std::span<const TokenId> chosen) const {
  Request& request = *part.request;
  request.takes_plain_step = chosen.empty();
  int used = request.lanes.front().text.size() - 1;
  for (; !chosen.empty() && !request.has_ended; chosen = chosen.subspan(1), ++used) request.advance_by(chosen.front());
  request.lanes.front().sequence.truncate(used);
}

void MixedPass::deliver() {
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    const Part& part = parts_[index];
    try {
      if (is_chain_) deliver_chain(part, chain_.chosen_by(index));
      if (part.gets_rows) deliver_rows(part);
    } catch (...) {
      part.request->failure = std::current_exception();
      part.request->has_ended = true;
    }
  }
}

}  // namespace strop
