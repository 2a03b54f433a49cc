#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "models/token_inputs.h"
#include "program/backend.h"
#include "runtime/edited_program.h"
#include "runtime/memory_fit.h"
#include "runtime/open_model.h"
#include "runtime/sequence.h"

namespace strop {

/// Tokens that continue one sequence in a pass.
struct Feed {
  Sequence* sequence;
  std::span<const TokenId> tokens;    ///< at least one, all inside the vocabulary
  int last_rows = 0;                  ///< how many of the last tokens the pass gives its outputs for
  const Sequence* memory = nullptr;   ///< the encoded source that cross-attention reads
  bool gives_first_rows = false;      ///< an encoder may be asked for its first tokens in place of its last
  const BoundEdits* edits = nullptr;  ///< their positions count within the sequence
};

/// "Run these rows for these values." A feed's results do not depend on the other feeds.
struct Pass {
  std::span<const Feed> feeds;  ///< of distinct sequences
  std::span<const ValueId> outputs;
  /// For each output, room for the rows that the feeds ask for, which arrive in the feeds' order.
  std::span<float* const> results;
  /// With kNone only the layers that the outputs need are cached, so the sequences can go on only with such passes.
  Fill fill = Fill::kCausal;
  /// Values that the caller supplies, a row for each token, in place of the model's own inputs.
  std::span<const ValueId> inputs;
  std::span<const float* const> supplied;
  Substitution substitution;
  std::span<const ChoiceRule> rules;  ///< for the output ModelGraph::choices
  const Chain* chain = nullptr;       ///< in place of `results`
  int keys = 0;                       ///< as in ProgramRequest
};

/// Pass::keys for sequences up to this long. A few sizes serve all, so that programs are reused.
int keys_for(int length);

/// A model on a back end, with the programs that its passes have needed. Not thread-safe.
/// The checkpoint is not needed once the constructor returns, but the file of per-layer embeddings stays open.
class Session {
 public:
  /// When weights that can be read where they lie in their files move to their fastest form.
  enum class Packing { kAtOnce, kAfterFirstOutput, kNever };

  /// Weights that have to be rounded come from the WeightCache. Throws ModelTooLarge.
  Session(const OpenedModel& opened, const LoadOptions& options, const Poll& poll = {});
  /// For a graph that its caller has changed. `folder` has the tokenizer that LoadOptions::ple_text needs.
  Session(ModelGraph model, const std::filesystem::path& folder, const LoadOptions& options, Packing packing,
          const Poll& poll = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  const ModelGraph& model() const { return model_; }
  int threads() const { return backend_->threads(); }
  /// The most greedy steps that one Chain may ask for; 0 if the back end takes none.
  int chain_steps() const;

  /// How many tokens of a prompt are best read in one pass.
  int chunk_rows() const { return chunk_rows_; }

  /// Appends each feed's tokens to its sequence. If it throws, as `poll` may, no sequence has changed.
  void run(const Pass& pass, const Poll& poll = {});
  /// The edits whose exception ended the last pass, or null. Only the first call after that pass gives them.
  const BoundEdits* take_culprit() { return std::exchange(culprit_, nullptr); }
  /// Runs the pass op by op, without its edits, and returns the first value that holds NaN or infinity, or kAbsent.
  ValueId find_non_finite(const Pass& pass, const Poll& poll);
  /// Says that these tokens will be fed soon.
  void expect(std::span<const TokenId> tokens) const { inputs_.prefetch(tokens); }

  /// What all sequences take now, and what they should take at most.
  std::size_t cache_bytes() const { return backend_->cache_bytes(); }
  std::size_t cache_budget() const { return cache_budget_; }
  /// Throws Error, with a KV format that would fit, unless a sequence that had all the memory could grow so long.
  void require_room_for(int tokens);

  /// Adds the time of each op to `profile` from now on; null stops it.
  void set_profile(Profile* profile) { profile_ = profile; }
  /// The time that building programs has taken so far.
  double build_seconds() const { return build_seconds_; }

 private:
  friend class Sequence;
  struct Prepared {
    ProgramRequest request;
    std::vector<SiteUse> uses;
    std::unique_ptr<Executable> executable;  ///< if there are no uses
    std::unique_ptr<EditedProgram> edited;   ///< otherwise
  };

  void adopt(Sequence& sequence);
  void release(const Sequence& sequence);
  void settle(const Poll& poll);
  ProgramRequest request_for(const Pass& pass) const;
  Prepared& program_for(ProgramRequest request, std::vector<SiteUse> uses = {});
  RunArguments arguments_for(const Pass& pass, const Poll& poll);
  /// Calls `execute` with the pass's arguments, and then appends its tokens.
  void advance(const Pass& pass, const Poll& poll, const std::function<void(const RunArguments&)>& execute);
  void commit(const Pass& pass);

  ModelGraph model_;
  Packing packing_;
  int chunk_rows_;
  std::optional<MemoryFit> memory_;  ///< none if nothing is ever packed
  TokenInputs inputs_;
  std::unique_ptr<Backend> backend_;
  std::size_t cache_budget_ = 0;
  std::size_t most_cache_bytes_ = 0;  ///< at any time so far: a back end keeps that memory
  bool settles_next_ = false;
  std::list<Prepared> programs_;  ///< the one last used comes first
  std::vector<bool> is_slot_taken_;
  std::vector<TokenId> tokens_;
  std::vector<Segment> segments_;
  const BoundEdits* culprit_ = nullptr;
  Profile* profile_ = nullptr;
  double build_seconds_ = 0;
};

}  // namespace strop
