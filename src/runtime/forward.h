#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/session.h"

// Reads given tokens through a session. Choosing tokens is the scheduler's work.
namespace strop {

class NonFiniteLogits : public Error {
 public:
  using Error::Error;
};

/// Throws Error for an empty sequence, an id outside the vocabulary or a sequence past the context.
void check_tokens(const ModelGraph& model, std::span<const TokenId> tokens);
/// The same for the source of an encoder-decoder model.
void check_source(const ModelGraph& model, std::span<const TokenId> source);

/// Reads each feed's tokens, a whole checked source, into its empty sequence, which a decoder's feeds then name as
/// their memory. If it throws, the sequences are still empty.
void encode_sources(Session& session, std::span<const Feed> sources, const Poll& poll);

/// What a model is given. Only an encoder-decoder model has a source, and `tokens` are then its decoder's.
struct ModelInput {
  std::span<const TokenId> tokens;
  std::span<const TokenId> source;
  const BoundEdits* edits = nullptr;
};

/// Writes the logits after each token.
void all_logits(Session& session, const ModelInput& input, std::span<float> out, const Poll& poll = {});
/// Hands over the same logits a few rows at a time, in bounded memory. `first` is the first row's position.
using LogitVisitor = std::function<void(std::size_t first, std::span<const float> logits)>;
void visit_logits(Session& session, const ModelInput& input, const LogitVisitor& visit, const Poll& poll = {});
/// Makes `sequence` hold `tokens`, computing only what it lacks, and writes the logits that follow them.
void next_logits(Session& session, Sequence& sequence, std::span<const TokenId> tokens, std::span<float> out,
                 const Poll& poll = {});

/// How many keys the scores or the pattern `value` has for an input: its tokens, or in cross-attention its memory's
/// rows.
int count_keys(const ModelGraph& model, ValueId value, const ModelInput& input);

/// By value: a row for each token, or for Value::per_key [heads][tokens][keys].
using ComputedValues = std::vector<std::vector<float>>;
/// Each of `values`, which are distinct and in one stack. For an encoder's values, the tokens are the source.
ComputedValues compute_values(Session& session, Stack stack, const ModelInput& input, std::span<const ValueId> values,
                              const Poll& poll = {});
/// The same for each of several inputs, which share passes.
std::vector<ComputedValues> compute_batch(Session& session, Stack stack, std::span<const ModelInput> inputs,
                                          std::span<const ValueId> values, const Poll& poll = {});

/// Writes the logits that the model would give if these rows came out of its last block.
void unembed_rows(Session& session, std::span<const float> rows, std::span<float> out, const Poll& poll = {});

bool all_finite(std::span<const float> values);
/// The error for an input whose logits were not finite. It names the first value that went wrong.
NonFiniteLogits explain_non_finite(Session& session, const ModelInput& input, const Poll& poll);

}  // namespace strop
