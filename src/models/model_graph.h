#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "models/embedder.h"
#include "models/search_settings.h"
#include "models/side_paths.h"
#include "models/taps.h"
#include "program/edit_site.h"
#include "program/graph.h"
#include "strop/model.h"
#include "weights/row_table.h"
#include "weights/tensor_class.h"

namespace strop {

class Policy;

struct Dimensions {
  int vocab_size = 0;
  int context_length = 0;
  int layers = 0;
  int width = 0;
  int mlp_width = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int experts = 0;  ///< in each layer that has them
  int experts_per_token = 0;
  int expert_width = 0;
};

/// The encoder of an encoder-decoder model. Both halves are in one graph, and each embeds the tokens of its own run.
/// The encoder's half ends in the writes to the memory caches, which the decoder's half attends to.
struct EncoderGraph {
  Dimensions dimensions;  ///< with the source's vocabulary and the longest source
  /// Rows that every memory holds besides the source's, one after another. They are given in place of each of
  /// `memory_values`, the values from which the memory caches' keys and values are projected.
  VectorId learned_rows = kAbsent;
  std::vector<ValueId> memory_values;
};

/// A model in which every token sees all of its text, such as BERT. It reads a text in one pass.
struct EncoderOnly {
  /// Each token's row of `type_table`, if the model has token types. TokenInputs supplies those of type 0.
  ValueId type_rows = kAbsent;
  VectorId type_table = kAbsent;
  std::optional<TokenId> padding;  ///< an id that would take no position
};

/// What LongRoPE offers in place of the frequencies for short texts.
struct LongContext {
  int length;
  VectorId frequencies;  ///< those that are replaced
  std::vector<float> replacement;
  bool in_use = false;
};

/// A checkpoint's forward pass.
struct ModelGraph {
  std::string architecture;  ///< the config's model_type
  std::string weights_name;  ///< for reports: LoadOptions::weights, or "quantised" for such a folder as it is
  Dimensions dimensions;     ///< the decoder's
  Graph graph;
  ValueId logits = kAbsent;      ///< absent in a model that only embeds
  ValueId last_block = kAbsent;  ///< its output, from which the final norm and the head compute the logits
  std::vector<Tap> taps;
  std::vector<EditSite> edit_sites;  ///< sorted by value and order
  /// By MatrixId. A Session drops them once its back end has what it needs.
  std::vector<MatrixSource> sources;
  /// Weights may be read where they lie in their files, so `files.require_unchanged()` follows every pass.
  FileWatch files;
  std::optional<EncoderGraph> encoder;
  std::optional<EncoderOnly> encoder_only;
  Embedder embedder;
  std::optional<LongContext> long_context;
  ValueId choices = kAbsent;  ///< the Choose op after the logits, which a Session adds
  SearchSettings search;
  std::vector<MatrixRole> roles;  ///< by MatrixId
  /// Gemma 4's per-layer embeddings. They are no matrix of the graph: each token's row is supplied as `ple_rows`.
  std::optional<RowTable> ple_table;
  ValueId ple_rows = kAbsent;
  std::vector<std::string> tensors_read;  ///< as the checkpoint names them; it may hold others
  SidePaths side_paths;                   ///< empty once they are in the graph
  /// Of the gains, biases and scalars that came from the checkpoint.
  std::size_t vector_parameters = 0;
  std::size_t vector_file_bytes = 0;

  /// What every program of this model needs among its inputs. TokenInputs supplies them.
  std::vector<ValueId> inputs() const {
    if (encoder_only && encoder_only->type_rows != kAbsent) return {encoder_only->type_rows};
    return ple_table ? std::vector{ple_rows} : std::vector<ValueId>{};
  }
  /// What a whole pass computes.
  ValueId output() const { return logits != kAbsent ? logits : embedder.states; }
};

/// Throws Error for a model that cannot generate.
void require_logits(const ModelGraph& model);

/// How many keys cross-attention has for a source of this length.
int memory_rows(const ModelGraph& model, int source_tokens);

/// "Shorten it", and what else gives an input room in this model's context.
std::string context_advice(const ModelGraph& model);

/// Checks the config and every tensor's shape, and reads no matrix.
ModelGraph describe_model(const Checkpoint& checkpoint, const LoadOptions& options);
ModelGraph describe_model(const Checkpoint& checkpoint, const Policy& policy);

}  // namespace strop
