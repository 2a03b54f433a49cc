#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "strop/chat.h"
#include "strop/model.h"

namespace strop {

/// The model's taps under TransformerLens's names, such as "blocks.3.hook_resid_post". Wherever a tap is asked for, `*`
/// may stand for the layer, and a module's path in transformers for its output.
std::vector<std::string> tap_names(const Model& model);
/// How many heads a tap's columns belong to; 0 if it has none.
int tap_heads(const Model& model, const std::string& tap);

struct TapValues {
  std::string name;  ///< as it was asked for, with the layer in place of `*`
  std::size_t rows = 0;
  std::size_t width = 0;
  /// 0, except for attention's scores and patterns: those are [heads][rows][width], with a column for each key.
  std::size_t heads = 0;
  std::vector<float> values;  ///< row-major
};

/// Runs the model only as far as the last tap. A decoder's taps in an encoder-decoder model have a row for each of
/// `decoder_ids`; every other tap has one for each of `ids`.
std::vector<TapValues> activations(const Model& model, std::span<const TokenId> ids, std::span<const std::string> taps,
                                   std::span<const TokenId> decoder_ids = {}, const Poll& poll = {},
                                   std::span<const Edit> edits = {});
/// What activations() gives for each input, computed side by side. `decoder_ids` is empty, or as long as `ids`.
/// `edits` is likewise, or has one list for all inputs.
std::vector<std::vector<TapValues>> activations_batch(const Model& model, std::span<const std::vector<TokenId>> ids,
                                                      std::span<const std::string> taps,
                                                      std::span<const std::vector<TokenId>> decoder_ids = {},
                                                      const Poll& poll = {},
                                                      std::span<const std::vector<Edit>> edits = {});

/// The width of the residual stream; in an encoder-decoder model, the decoder's.
int residual_width(const Model& model);
/// The final norm and the head: from row-major [n, residual_width()] to [n, vocab_size()] logits.
void unembed(const Model& model, std::span<const float> rows, std::span<float> out, const Poll& poll = {});

/// One of its members is set, or none for a document without tokens.
struct CaptureDocument {
  std::string text{};
  std::vector<TokenId> ids{};
  /// A conversation, for the model's chat template. A control token that a message spells out stays text.
  std::vector<ChatMessage> messages{};
  /// The same as a JSON object with "messages", and with "tools" if it has any.
  std::string chat_json{};
};

/// Fills in the next document, which arrives empty, or returns false after the last. A capture reads each source once,
/// on its caller's thread, before it runs the model.
using DocumentSource = std::function<bool(CaptureDocument&)>;

struct CaptureOptions {
  /// Text with a document on each line, JSON or a table; a folder of such files; or "-" for standard input.
  std::string input;
  std::filesystem::path output;
  std::vector<std::string> taps;
  std::string dtype = "bf16";   ///< f32, f16, bf16 or q8
  int context = 0;              ///< most tokens in a window; 0: the model's context, up to 1024
  std::string format = "auto";  ///< text, jsonl, json, csv, tsv, or auto: by the file's name and content
  std::string field;            ///< a JSON key or a column; empty: "text", else "input_ids", else "messages"
  std::string from;             ///< as in TranslateOptions, for an encoder whose input names the languages
  std::string to;
  bool skip_special = false;  ///< special tokens are run through the model, and not stored
  /// Captures the `part`th of `parts` runs of documents, counted from 0. store::merge joins them.
  int part = 0;
  int parts = 1;
  int shard_rows = 0;        ///< rows that are committed at a time; 0: about 32 MiB
  bool dry_run = false;      ///< only counts and sizes
  bool prepend_bos = false;  ///< every window begins with BOS, even if the tokenizer adds none

  std::vector<std::string> more_inputs{};  ///< read after `input`, in this order
  DocumentSource documents{};              ///< in place of any input
  /// Opens each input whose name ends in ".parquet". Without it, such a file is an Error.
  std::function<DocumentSource(const std::string& path)> open_parquet{};

  /// Applied to every window, within which their positions count. The store records their hash.
  std::vector<Edit> edits{};
  /// Recorded beside that hash, which cannot cover what a function does. Without a name, a capture whose edits have a
  /// function can be neither resumed nor cut into parts.
  std::string edits_name{};
};

struct CaptureStatus {
  bool counting = true;  ///< the input is still being read, and the totals grow
  std::vector<std::string> taps;
  std::uint64_t documents = 0;
  std::uint64_t rows = 0;          ///< of the finished store
  std::uint64_t bytes = 0;         ///< likewise
  std::uint64_t resumed_rows = 0;  ///< that an earlier run committed
  std::uint64_t done_rows = 0;     ///< those included
  double seconds = 0;              ///< spent on this run's rows
};

/// Writes the taps' values for a corpus into a store (strop/store.h), or finishes the store that the same call began.
/// `progress` is called on this thread: while counting, once before the first row, and after each batch.
CaptureStatus capture(const std::string& path_or_name, const CaptureOptions& options, const LoadOptions& load = {},
                      const std::function<void(const CaptureStatus&)>& progress = {}, const Poll& poll = {});
/// The same store, from a model that is loaded already. Its other callers take turns with the capture's batches.
/// Its files must not have changed since, because the store records their hash.
CaptureStatus capture(const Model& model, const CaptureOptions& options,
                      const std::function<void(const CaptureStatus&)>& progress = {}, const Poll& poll = {});

}  // namespace strop
