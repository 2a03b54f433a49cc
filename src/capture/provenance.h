#pragma once

#include <map>
#include <string>

#include "models/model_graph.h"

namespace strop {

/// What a store's manifest says of the model. A digest of the weights, config and tokenizer tells apart two checkpoints
/// that had the same name.
std::map<std::string, std::string> model_settings(const std::string& name, const Checkpoint& checkpoint,
                                                  const ModelGraph& model, const Poll& poll);

}  // namespace strop
