#pragma once

#include <map>

#include "base/json.h"
#include "models/model_graph.h"
#include "models/rope.h"

namespace strop {

struct GemmaLayer {
  int window;  ///< 0 in a global layer
  int head_size;
  int kv_heads;
  int mlp_width;
  bool keys_are_values;  ///< it has no v_proj
  bool shares_kv;        ///< it reads the cache of the last earlier layer of its type that has one
};

/// The text model of a Gemma 2, 3 or 4 config, with the defaults of transformers' classes filled in.
class GemmaConfig {
 public:
  explicit GemmaConfig(const Json& config);

  GemmaLayer layer(int index) const;
  Rope rope(const GemmaLayer& layer) const;

  const Json text;  ///< `text_config`, or the whole of a text-only config
  const bool is_gemma2;
  const bool is_gemma4;
  Dimensions dimensions;  ///< heads as in the sliding layers
  int ple_width = 0;      ///< for each layer; 0 without per-layer embeddings
  int ple_rows = 0;
  float attention_scale = 1;
  float attention_softcap = 0;  ///< 0 for none
  float softcap = 0;            ///< likewise, of the logits

 private:
  void refuse_variants() const;
  void read_gemma4(bool unified);
  void read_experts();
  bool is_sliding(int layer) const;
  void check_heads(const Json& kv_heads_key, int kv_heads, const Json& size_key, int head_size) const;

  int window_;
  int shared_layers_ = 0;
  std::map<int, Json> layer_overrides_;
};

}  // namespace strop
