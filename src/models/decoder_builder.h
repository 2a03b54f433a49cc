#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/model_graph.h"
#include "models/rope.h"
#include "models/weight_reader.h"
#include "program/builder.h"

namespace strop {

/// How a model's norms are computed and stored.
struct NormStyle {
  float epsilon;
  bool adds_one = false;  ///< the gain is 1 plus the stored weight
  bool centered = false;  ///< a layer norm with a bias, and not an RMS norm
};

/// RoPE as the layers share it. The default is none.
struct Rotation {
  ValueId angles = kAbsent;
  int pairs = 0;      ///< that turn at all
  int unrotated = 0;  ///< as in Rotate
};

struct EmbeddingSpec {
  bool tied;
  float multiplier = 1;
  std::string module = "embed_tokens";
  std::string head = "lm_head";
};

struct HeadSpec {
  const char* norm = "norm";
  float divisor = 1;  ///< of the logits
  float softcap = 0;  ///< likewise; 0 for none
};

class BlockBuilder;

/// Writes a decoder-only model whose dimensions are set: `embed`, then `blocks`, then `head`.
class DecoderBuilder {
 public:
  /// With no `prefix`, the text model is looked for where checkpoints keep it, alone or beside other towers.
  DecoderBuilder(const Checkpoint& checkpoint, const Policy& model_policy, ModelGraph& graph, NormStyle norm_style,
                 const char* prefix = nullptr);

  ValueId embed(const EmbeddingSpec& spec);
  Rotation rotation(const Rope& rope, int head_size, const std::string& name = "rotary_emb");
  /// The one rotation of a model whose layers agree. It sets the model's context too.
  Rotation rotation(const Json& config, const RopeDefaults& defaults = {});
  /// `write` gives each block's output, and the result is the last one's.
  ValueId blocks(ValueId x, const std::function<ValueId(BlockBuilder&)>& write);
  void head(ValueId x, const HeadSpec& spec = {});

  /// Over each run of `size` columns.
  ValueId norm(const std::string& module, ValueId x, int size);
  ValueId linear(const std::string& module, ValueId x, TensorClass kind, int columns, bool bias = false);

  const Policy& policy;
  ModelGraph& model;
  const NormStyle norms;
  WeightReader weights;
  Builder b;

 private:
  MatrixId head_ = kAbsent;
};

/// One block while it is written. Modules are named as in transformers, below the block: "self_attn.q_proj".
class BlockBuilder {
 public:
  BlockBuilder(DecoderBuilder& owner, int index, ValueId block_input);

  std::string name(const std::string& module) const { return path + "." + module; }
  /// Makes `value` a tap under the module's path, and returns it. `norm` and `linear` do so too.
  ValueId output_of(const std::string& module, ValueId value);
  ValueId norm(const std::string& module, ValueId x);
  /// A norm that is also one of the taps, such as `&BlockTaps::ln1`.
  ValueId norm(const std::string& module, ValueId x, ValueId BlockTaps::*tap) { return taps.*tap = norm(module, x); }
  ValueId linear(const std::string& module, ValueId x, TensorClass kind, int columns, bool bias = false);
  std::vector<ValueId> stacked_linear(const std::string& module, ValueId x, const std::vector<StackedPart>& parts,
                                      bool bias = false);

  /// Adds the output of attention, or of what stands in its place, to the block's input.
  ValueId add_attention(ValueId update);
  /// Adds the MLP's output to that sum.
  ValueId add_mlp(ValueId update);

  DecoderBuilder& decoder;
  Builder& b;
  WeightReader& weights;
  const Dimensions& d;
  const int layer;
  const ValueId input;
  const std::string path;  ///< "layers.3"
  int window = 0;          ///< as in CacheLayout; it decides the class of the block's matrices too
  BlockTaps taps;
};

}  // namespace strop
