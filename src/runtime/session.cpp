#include "runtime/session.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/system.h"
#include "program/builder.h"
#include "program/device_row.h"
#include "runtime/weight_cache.h"

namespace strop {
namespace {

ModelGraph with_choices(ModelGraph model) {
  if (model.logits != kAbsent) model.choices = Builder(model.graph).choose("choices", model.logits);
  return model;
}

std::size_t budget_bytes(double megabytes) {
  constexpr double kMostMegabytes = 1e12;
  if (!(megabytes > 0)) fail("the cache's size must be above 0 MB, or 0 to follow free memory; found {}", megabytes);
  return static_cast<std::size_t>(std::llround(std::min(megabytes, kMostMegabytes) * 1e6));
}

// A run works only on the rows that it has, so a few sizes of program serve all.
int bucket_for(int rows) {
  constexpr unsigned kSmallestBucket = 16;
  return rows <= 1 ? 1 : static_cast<int>(std::max(std::bit_ceil<unsigned>(rows), kSmallestBucket));
}

// Where many experts share a chunk's rows, each would get too few to repay reading its weights.
int chunk_rows_for(const Graph& graph, const Backend& backend) {
  constexpr int kRowsForEachExpert = 32;
  if (std::ranges::any_of(graph.caches, &CacheLayout::window)) return Backend::kMaxRows;
  const auto starves = [&](const Node& node) {
    const auto* route = std::get_if<Route>(&node.op);
    return route != nullptr &&
           Backend::kMaxRows * route->routing.slots < kRowsForEachExpert * graph.values[route->logits].width;
  };
  return std::max(backend.chunk_rows(), std::ranges::any_of(graph.nodes, starves) ? 2 * Backend::kMaxRows : 0);
}

// Empty if no feed has edits.
std::vector<EditedSegment> edited_segments(std::span<const Feed> feeds) {
  std::vector<EditedSegment> segments;
  if (std::ranges::none_of(feeds, [](const Feed& feed) { return feed.edits != nullptr; })) return segments;
  for (const Feed& feed : feeds) {
    segments.push_back({.edits = feed.edits,
                        .rows = {.rows = static_cast<int>(feed.tokens.size()),
                                 .position = feed.sequence->length(),
                                 .memory_length = feed.memory != nullptr ? feed.memory->length() : 0}});
  }
  return segments;
}

}  // namespace

int keys_for(int length) {
  constexpr int kStep = 64;
  return length <= kStep ? bucket_for(length) : round_up(length, kStep);
}

Session::Session(const OpenedModel& opened, const LoadOptions& options, const Poll& poll)
    : Session(WeightCache::from_environment().serve(opened, options, poll), opened.checkpoint.location().tokenizer(),
              options,
              options.quick_start && !opened.graph.encoder && !opened.graph.encoder_only ? Packing::kAfterFirstOutput
                                                                                         : Packing::kAtOnce,
              poll) {}

Session::Session(ModelGraph model, const std::filesystem::path& folder, const LoadOptions& options, Packing packing,
                 const Poll& poll)
    : model_(with_choices(std::move(model))),
      packing_(packing),
      memory_(packing == Packing::kNever ? std::nullopt : std::make_optional<MemoryFit>(model_, folder, options)),
      inputs_(model_, folder, options, poll),
      backend_(make_backend(device_row(options.device), model_.graph, model_.sources, options,
                            with_rounding_bar(model_, poll))) {
  model_.sources.clear();
  chunk_rows_ = chunk_rows_for(model_.graph, *backend_);
  // Half of what is free stays for the rest of the machine.
  const std::size_t spare = backend_->free_bytes().value_or(memory_ ? memory_->spare_bytes() : 0);
  cache_budget_ = options.cache_mb != 0 ? budget_bytes(options.cache_mb) : spare / 2;
  if (packing == Packing::kAtOnce) settle(poll);
}

// The host looks up each token's per-layer embeddings.
int Session::chain_steps() const {
  return inputs_.values().empty() ? backend_->chain_steps() : std::min(backend_->chain_steps(), 1);
}

void Session::adopt(Sequence& sequence) {
  const auto slot = std::find(is_slot_taken_.begin(), is_slot_taken_.end(), false) - is_slot_taken_.begin();
  if (slot == std::ssize(is_slot_taken_)) is_slot_taken_.push_back(false);
  is_slot_taken_[slot] = true;
  sequence.session_ = this;
  sequence.slot_ = static_cast<int>(slot);
}

void Session::release(const Sequence& sequence) {
  backend_->truncate_sequence(sequence.slot_, 0);
  is_slot_taken_[sequence.slot_] = false;
}

void Session::settle(const Poll& poll) {
  programs_.clear();
  // Before the work, which allocates first and may then be interrupted.
  memory_->note_settled();
  backend_->settle(poll);
  packing_ = Packing::kAtOnce;
  settles_next_ = false;
}

void Session::require_room_for(int tokens) {
  if (memory_) memory_->require_cache(model_, tokens, most_cache_bytes_);
}

ProgramRequest Session::request_for(const Pass& pass) const {
  int rows = 0;
  int last_rows = 0;
  for (const Feed& feed : pass.feeds) {
    rows += static_cast<int>(feed.tokens.size());
    last_rows += feed.last_rows;
  }
  ProgramRequest request{
      .max_rows = bucket_for(rows), .fill = pass.fill, .substitution = pass.substitution, .keys = pass.keys};
  if (last_rows != 0) request.outputs.assign(pass.outputs.begin(), pass.outputs.end());
  if (last_rows == rows) {
    request.output_rows = Rows::kAll;
  } else {
    request.max_last_rows = bucket_for(last_rows);
  }
  const std::span<const ValueId> inputs = pass.inputs.empty() ? inputs_.values() : pass.inputs;
  request.inputs.assign(inputs.begin(), inputs.end());
  return request;
}

Session::Prepared& Session::program_for(ProgramRequest request, std::vector<SiteUse> uses) {
  constexpr std::size_t kMostPrograms = 32;
  const auto serves = [&](const Prepared& prepared) { return prepared.request == request && prepared.uses == uses; };
  if (const auto found = std::ranges::find_if(programs_, serves); found != programs_.end()) {
    programs_.splice(programs_.begin(), programs_, found);
    return *found;
  }
  const double start = now_seconds();
  if (programs_.size() == kMostPrograms) programs_.pop_back();
  Prepared prepared{.request = std::move(request), .uses = std::move(uses)};
  if (prepared.uses.empty()) {
    Program program = compile(model_.graph, prepared.request);
    if (prepared.request.fill == Fill::kMemory) {
      for (Node& node : program.nodes) node.label.insert(0, "encoder: ");
    }
    prepared.executable = backend_->prepare(std::move(program));
  } else {
    prepared.edited = std::make_unique<EditedProgram>(model_, *backend_, prepared.request, prepared.uses);
  }
  build_seconds_ += now_seconds() - start;
  return programs_.emplace_front(std::move(prepared));
}

RunArguments Session::arguments_for(const Pass& pass, const Poll& poll) {
  const int later_steps = pass.chain != nullptr ? pass.chain->steps - 1 : 0;
  tokens_.clear();
  segments_.clear();
  for (const Feed& feed : pass.feeds) {
    Sequence& sequence = *feed.sequence;
    if (sequence.session_ == nullptr) adopt(sequence);
    tokens_.insert(tokens_.end(), feed.tokens.begin(), feed.tokens.end());
    const Sequence& memory = feed.memory != nullptr ? *feed.memory : sequence;
    segments_.push_back({.rows = static_cast<int>(feed.tokens.size()),
                         .position = sequence.length(),
                         .sequence = sequence.slot_,
                         .memory = memory.slot_,
                         .memory_length = feed.memory != nullptr ? memory.length() : 0,
                         .last_rows = feed.last_rows,
                         .gives_first_rows = feed.gives_first_rows});
    sequence.furthest_ = std::max(sequence.furthest_, segments_.back().length() + later_steps);
  }
  return {.tokens = tokens_,
          .outputs = pass.results,
          .profile = profile_,
          .poll = &poll,
          .segments = segments_,
          .inputs = pass.inputs.empty() ? inputs_.fetch(tokens_) : pass.supplied,
          .rules = pass.rules,
          .chain = pass.chain};
}

void Session::commit(const Pass& pass) {
  model_.files.require_unchanged();
  for (std::size_t row = 0; row < pass.feeds.size(); ++row) {
    const Feed& feed = pass.feeds[row];
    std::vector<TokenId>& tokens = feed.sequence->tokens_;
    tokens.insert(tokens.end(), feed.tokens.begin(), feed.tokens.end());
    if (pass.chain == nullptr) continue;
    // Each step that chose a token has cached its input.
    const std::span<const TokenId> chosen = pass.chain->chosen_by(row);
    tokens.insert(tokens.end(), chosen.begin(), chosen.end());
    tokens.pop_back();
  }
  most_cache_bytes_ = std::max(most_cache_bytes_, cache_bytes());
}

void Session::advance(const Pass& pass, const Poll& poll, const std::function<void(const RunArguments&)>& execute) {
  const RunArguments arguments = arguments_for(pass, poll);
  // Recurrent states cannot undo a long feed by themselves.
  std::vector<std::pair<Sequence*, Sequence::Snapshot>> saved;
  for (const Feed& feed : model_.graph.states.empty() ? std::span<const Feed>() : pass.feeds) {
    Sequence& sequence = *feed.sequence;
    const int rows = static_cast<int>(feed.tokens.size());
    if (rows > kUndoRows) saved.emplace_back(&sequence, sequence.save_states());
    sequence.shortest_ = sequence.length() + (rows > kUndoRows ? rows - 1 : 0);
  }
  try {
    execute(arguments);
    commit(pass);
  } catch (...) {
    for (const auto& [sequence, snapshot] : saved) sequence->restore_states(snapshot);
    throw;
  }
}

void Session::run(const Pass& pass, const Poll& poll) {
  if (settles_next_) settle(poll);
  ProgramRequest request = request_for(pass);
  const bool has_outputs = !request.outputs.empty();
  const std::vector<EditedSegment> edited = edited_segments(pass.feeds);
  std::vector<SiteUse> uses = site_uses(model_, edited, pass.outputs);
  const auto is_per_key = [&](const SiteUse& use) {
    return model_.graph.values[model_.edit_sites[use.site].value].per_key;
  };
  if (std::ranges::any_of(uses, is_per_key)) {
    for (const auto& [edits, rows] : edited)
      request.keys = std::max(request.keys, keys_for(std::max(rows.length(), rows.memory_length)));
  }
  Prepared& program = program_for(std::move(request), std::move(uses));
  advance(pass, poll, [&](const RunArguments& arguments) {
    program.edited ? program.edited->run(arguments, edited, culprit_) : program.executable->run(arguments);
  });
  settles_next_ = has_outputs && packing_ == Packing::kAfterFirstOutput;
}

ValueId Session::find_non_finite(const Pass& pass, const Poll& poll) {
  ProgramRequest request = request_for(pass);
  request.fuse = false;
  Executable& program = *program_for(std::move(request)).executable;
  ValueId culprit = kAbsent;
  advance(pass, poll, [&](const RunArguments& arguments) { culprit = program.find_non_finite(arguments); });
  return culprit;
}

}  // namespace strop
