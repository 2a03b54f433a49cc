#pragma once

#include "models/model_graph.h"

namespace strop {

/// Whether an encoder's classifier is wanted, and not only its hidden states.
bool is_sequence_classifier(const Checkpoint& checkpoint);
/// How many outputs that classifier has.
int count_labels(const Json& config);

/// Completes ModelGraph::embedder as sentence-transformers would read the folder. An encoder's file has set the states,
/// and a classifier's pooling and head. What Strop cannot follow is an Error for an encoder. A decoder can still
/// generate, so there it becomes the embedder's refusal.
void read_sentence_modules(const Checkpoint& checkpoint, ModelGraph& model);

}  // namespace strop
