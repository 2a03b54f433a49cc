#pragma once

#include <initializer_list>
#include <string>

#include "models/config.h"
#include "models/model_graph.h"

// The keys that most decoder-only models share.
namespace strop {

/// Refuses the keys that make any model of transformers attend both ways, or differ from layer to layer.
void require_uniform_causal(const Json& config);

/// `defaults` are those of the config's class. Its `kv_heads` and `head_size` are 0 if they follow from other keys.
/// Experts are read if it has any; with an `expert_width` of 0 they are as wide as `intermediate_size`.
Dimensions decoder_dimensions(const Json& config, const Dimensions& defaults);
/// Checks the experts of `d`, of which the key `per_token` says how many a token takes.
void check_experts(const Json& per_token, const Dimensions& d);
/// Refuses `key` unless its value, `part`, divides that of another.
void require_divisor(const Json& key, int part, const char* whole_key, int whole);

/// A layer's entry in a list such as `layer_types`, which must have one for each layer. Null if the list is.
Json layer_entry(const Json& list, int layer, int layers);
/// The type that such an entry names, under today's name. It must be one of `known`.
std::string layer_type(const Json& entry, std::initializer_list<std::string_view> known);

/// `sliding_window`, or 0 if that is null.
int window_size(const Json& config, int fallback);
/// The window of a layer whose entry is `full_attention` or `sliding_attention`. `size` is 0 if windows are off.
int layer_window(const Json& entry, int size);

}  // namespace strop
