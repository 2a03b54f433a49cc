#pragma once

#include <string>

#include "formats/checkpoint.h"
#include "models/model_graph.h"

namespace strop {

/// A checkpoint, and its forward pass in the formats that it would run in. No weight has been packed yet.
struct OpenedModel {
  Checkpoint checkpoint;
  ModelGraph graph;
};

/// The one way from a path or a hub name to a model. It downloads what is missing and applies the options' policy.
OpenedModel open_model(const std::string& path_or_name, const LoadOptions& options, const Poll& poll = {});
/// Opens a model again, whatever revision and adapter the options name.
OpenedModel reopen_model(const ModelLocation& location, const LoadOptions& options, const Poll& poll = {});

}  // namespace strop
