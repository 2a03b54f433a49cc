#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "generate/decoder.h"

namespace strop {

/// The programs that an encoder-decoder model has besides its Decoder's: the encoder, and a step for many sequences
/// that ends in the choice of tokens. Not thread-safe.
class EncoderDecoder {
 public:
  EncoderDecoder(Decoder& decoder, const EncoderGraph& encoder) : decoder_(decoder), encoder_(encoder) {}

  const ModelGraph& model() const { return decoder_.model(); }
  const Dimensions& source_dimensions() const { return encoder_.dimensions; }
  Backend& backend() { return decoder_.backend(); }
  /// The time that building these programs has taken so far.
  double build_seconds() const { return build_seconds_; }

  /// Throws Error for an empty source, an id outside its vocabulary or a source past the encoder's context.
  void check(std::span<const TokenId> source) const;
  /// Throws Error if the checkpoint names none.
  TokenId start_token() const;

  /// Makes `source` the memory of sequence 0, and returns that memory's length.
  int attend_to(std::span<const TokenId> source, const Poll& poll);
  /// For a caller that may overwrite any cache.
  Backend& lend_backend();
  // As the Decoder's. A source is not encoded again while it stays the same.
  std::span<float> next_logits(std::span<const TokenId> source, std::span<const TokenId> sequence, const Poll& poll);
  void all_logits(std::span<const TokenId> source, std::span<const TokenId> sequence, std::span<float> out,
                  const Poll& poll);

  /// Fills the memory caches of each segment's sequence, from the checked source that is its rows.
  void encode(std::span<const TokenId> tokens, std::span<const Segment> segments, const Poll& poll);
  /// The positions that a source takes in a memory cache.
  int memory_length(std::span<const TokenId> source) const;
  /// Decodes one token for each segment. Returns the output of the Choose op, which lasts until the next call.
  /// With a chain, the tokens are there instead.
  const float* step(std::span<const TokenId> tokens, std::span<const Segment> segments,
                    std::span<const ChoiceRule> rules, const Poll& poll, const Chain* chain = nullptr);

 private:
  /// By the most rows that each takes. A run works only on the rows that it has.
  using Buckets = std::map<int, std::unique_ptr<Executable>>;

  Executable& program(Buckets& buckets, ProgramRequest request);
  int learned_rows() const;
  void append_learned_rows(std::span<const Segment> sources);
  void require_finite_memory(std::span<const TokenId> source, const Poll& poll);

  Decoder& decoder_;
  const EncoderGraph& encoder_;
  Buckets encoders_;
  Buckets learned_;
  Buckets steps_;
  std::vector<float> choices_;
  std::vector<TokenId> attended_;  ///< the source that the Decoder reads; empty if none
  double build_seconds_ = 0;
};

}  // namespace strop
