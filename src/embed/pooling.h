#pragma once

#include <span>
#include <vector>

#include "models/model_graph.h"

namespace strop {

/// Appends each of the model's poolings of one text. `states` are its rows from position `first` on.
void append_pooled(const ModelGraph& model, std::span<const float> states, std::size_t first, std::vector<float>& out);

/// Runs the model's head on `rows` pooled rows. `dimensions` is as in EmbedOptions, and has been checked.
std::vector<float> run_head(const ModelGraph& model, std::vector<float> values, std::size_t rows, int dimensions);

}  // namespace strop
