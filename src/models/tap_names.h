#pragma once

#include <span>
#include <string>
#include <vector>

#include "models/model_graph.h"

namespace strop {

/// The taps that `names` ask for, in that order, each name once and spelled as it was given. `*` stands for every
/// layer. An unknown name is an Error that offers the nearest.
std::vector<Tap> resolve_taps(const ModelGraph& model, std::span<const std::string> names);

/// Refuses attention's scores and patterns, which no store can hold.
void require_fixed_widths(const ModelGraph& model, std::span<const Tap> taps);

/// The same tap in several layers.
struct TapFamily {
  std::string pattern;  ///< with `*` for the layer
  int width;
  bool per_key;             ///< as in Value
  std::vector<int> layers;  ///< none for a tap outside the blocks
  std::vector<std::string> aliases;
};
std::vector<TapFamily> tap_families(const ModelGraph& model);

}  // namespace strop
