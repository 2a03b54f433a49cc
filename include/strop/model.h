#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "strop/edit.h"
#include "strop/error.h"
#include "strop/poll.h"
#include "strop/tokenizer.h"

namespace strop {

class Grammar;

struct LoadOptions {
  static constexpr int kMostParallel = 256;

  std::string weights = "exact";  ///< exact, a format such as q4, or a policy: see docs/reference/policies.md
  std::string kv;                 ///< f32, f16, q8, q4, ...; empty: f32 with exact weights, else f16
  std::string device = "auto";    ///< cpu, cuda or vulkan; auto is the CPU
  int threads = 0;                ///< 0: see set_threads
  /// Computes the first token straight from the mapped files, and packs exact weights only when a second is asked
  /// for. The files must not be overwritten until then. Results are the same.
  bool quick_start = false;
  std::string tuning;  ///< a replayed tuning.json, or "none"; empty: the installed one, if any
  /// Rows of Gemma 4's per-layer embeddings that stay in memory; none: what 64 MB hold.
  std::optional<int> ple_hot;
  std::string ple_text;  ///< a text file whose most frequent tokens get those rows; empty: they are learned in use
  bool graphs = true;    ///< false makes a GPU launch the same kernels one by one
  /// What guesses the next tokens, which one pass then verifies: "lookup" in the text so far, a smaller model of the
  /// same vocabulary, or "none". "auto" is lookup on the CPU. The output is the same: see docs/guide/drafting.md.
  std::string draft = "auto";
  std::string draft_weights = "exact";  ///< as `weights`, for a draft model
  int parallel = 0;                     ///< the most requests that share a pass; 0: as many as free memory allows
  /// Megabytes for the KV caches of all requests and of cached prefixes; 0: half of the memory that is free.
  double cache_mb = 0;
  /// Gives a model with LongRoPE its whole context, by the frequencies for long texts: see docs/reference/models.md.
  bool long_context = false;
  std::string revision;  ///< of a hub name: a branch, a tag or a commit; empty: the main branch
  /// A PEFT LoRA adapter's folder or hub name. Empty: the one in the model's folder, if any. "none": not even that.
  std::string adapter;
};

struct TokenScore {
  TokenId id;
  float score;
};

struct GenerateOptions {
  int max_tokens = 64;
  int min_tokens = 0;        ///< stop tokens are banned until this many are out
  double temperature = 0.0;  ///< 0: greedy
  int top_k = 0;             ///< 0: off
  double top_p = 1.0;
  double min_p = 0.0;
  std::optional<double> repetition_penalty;  ///< none: the checkpoint's own, or 1
  std::optional<std::uint64_t> seed;         ///< none: a fresh one
  std::vector<std::string> stop;             ///< the text ends before the first of these
  double presence_penalty = 0.0;             ///< subtracted from the logit of each token already generated
  double frequency_penalty = 0.0;            ///< the same, once for each time it was generated
  std::vector<TokenScore> logit_bias;        ///< added to those tokens' logits
  std::optional<int> logprobs;    ///< fills Generation::logprobs, with this many of the likeliest tokens at each step
  int beams = 1;                  ///< above 1 for encoder-decoder models only, and without sampling
  std::vector<TokenId> stop_ids;  ///< end the text, as the checkpoint's own stop tokens do
  /// Requests with different scopes never share a cached prefix. A server gives each client's key its own.
  std::string cache_scope;
  /// For one of many streams that are opened together and read in turn. Until its turn it lets other requests start
  /// first, and it goes on to its end without waiting for its reader.
  bool is_read_later = false;
  /// A JSON Schema, as JSON text, that the output must satisfy; "{}" is any JSON. The output is whole only if its
  /// finish reason is kStop. docs/guide/structured-output.md lists the keywords.
  std::optional<std::string> schema;
  std::optional<std::string> regex;        ///< a regular expression that the whole output must match
  std::shared_ptr<const Grammar> grammar;  ///< for the library's own use
  std::vector<Edit> edits;                 ///< changes to activations, in the prompt and while generating
};

enum class FinishReason {
  kNone,     ///< still going
  kStop,     ///< a stop token or a stop string
  kLength,   ///< max_tokens
  kContext,  ///< the model's context is full
};
/// "stop", "length" or "context"; empty for kNone.
const char* to_string(FinishReason reason);

/// Natural logarithms of the model's own probabilities at one step, before any penalty or sampling option.
struct StepLogprobs {
  float chosen;
  std::vector<TokenScore> likeliest;  ///< best first
};

struct Generation {
  std::string text;          ///< empty if the model has no tokenizer
  std::vector<TokenId> ids;  ///< new tokens only, without the stop token
  FinishReason finish_reason = FinishReason::kNone;
  std::vector<StepLogprobs> logprobs;  ///< one for each id, if asked for
  int cached_tokens = 0;               ///< of the prompt, found in the KV cache and not computed again
  int drafted_tokens = 0;              ///< guesses that were verified
  int accepted_tokens = 0;             ///< those of them that are in `ids`
};

/// What a model's KV cache is doing.
struct CacheUsage {
  int running = 0;        ///< requests that hold part of it
  int waiting = 0;        ///< requests that wait for a place or for memory
  int prefixes = 0;       ///< sequences of ended requests that are kept for reuse
  std::size_t bytes = 0;  ///< of all of these; a shared page counts once
  std::size_t budget_bytes = 0;
  std::size_t preemptions = 0;  ///< how often a request has had to give up its memory and wait
};

/// A generation in progress, for one thread at a time. It keeps its model alive. While other calls run that model, it
/// shares their passes and gets a few tokens ahead of its reader. Destroying it cancels the rest.
class Stream {
 public:
  struct State;
  explicit Stream(std::unique_ptr<State> state);
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  /// Takes one token and returns the text that became final with it: whole characters, possibly none.
  /// Returns nothing once the generation has ended.
  std::optional<std::string> next(const Poll& poll = {});
  /// Everything generated so far.
  const Generation& result() const;

 private:
  std::unique_ptr<State> state_;
};

/// A loaded checkpoint. Copies share state. Generations of several threads share each pass over the weights, and each
/// gets the result that it would get alone.
class Model {
 public:
  /// `path_or_name` is a checkpoint folder, a GGUF file, an adapter's folder, or a hub name or address.
  explicit Model(const std::string& path_or_name, const LoadOptions& options = {}, const Poll& poll = {});

  int vocab_size() const;
  int context_length() const;
  /// Such a model takes a prompt as its source, and vocab_size() and context_length() are its decoder's.
  bool is_encoder_decoder() const;
  /// The most requests that run at once. Further ones wait.
  int parallel() const;
  bool has_tokenizer() const;
  /// Throws Error if the folder has none.
  const Tokenizer& tokenizer() const;

  /// Writes row-major [ids.size(), vocab_size()] logits.
  void logits(std::span<const TokenId> ids, std::span<float> out, const Poll& poll = {},
              std::span<const Edit> edits = {}) const;
  /// For an encoder-decoder model: [decoder_ids.size(), vocab_size()] logits.
  void logits(std::span<const TokenId> ids, std::span<const TokenId> decoder_ids, std::span<float> out,
              const Poll& poll = {}, std::span<const Edit> edits = {}) const;
  Generation generate(std::span<const TokenId> prompt, const GenerateOptions& options = {},
                      const Poll& poll = {}) const;
  /// What generate() gives for each prompt, computed side by side.
  std::vector<Generation> generate_batch(std::span<const std::vector<TokenId>> prompts,
                                         const GenerateOptions& options = {}, const Poll& poll = {}) const;
  Stream stream(std::span<const TokenId> prompt, const GenerateOptions& options = {}) const;

  CacheUsage cache_usage() const;
  /// Forgets the sequences that are kept for reuse.
  void clear_cache(const Poll& poll = {}) const;

  /// For the library's own use.
  struct State;
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

}  // namespace strop
