#pragma once

#include "models/model_graph.h"
#include "weights/policy.h"

namespace strop {

// Each fills in a model whose `architecture` is set already.
void describe_gemma(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_gpt2(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_llama(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_t5(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_bart(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_marian(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_m2m100(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_modernbert_translator(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);

}  // namespace strop
