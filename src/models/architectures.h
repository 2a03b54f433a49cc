#pragma once

#include "models/model_graph.h"
#include "weights/policy.h"

namespace strop {

// Each fills in a model whose `architecture` is set already.
void describe_gemma(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_gpt2(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_gpt_neox(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_gpt_oss(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_granite(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_lfm2(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_llama(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_olmo2(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_phi3(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_qwen3_5(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_bert(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_modernbert(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_t5(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_bart(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_marian(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_m2m100(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);
void describe_modernbert_translator(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model);

struct Architecture {
  const char* model_type;
  void (*describe)(const Checkpoint&, const Policy&, ModelGraph&);
  bool is_encoder_only = false;
};

inline constexpr Architecture kArchitectures[] = {
    {"gpt2", describe_gpt2},
    {"gpt_neox", describe_gpt_neox},
    {"gpt_oss", describe_gpt_oss},
    {"llama", describe_llama},
    {"mistral", describe_llama},
    {"mixtral", describe_llama},
    {"smollm3", describe_llama},
    {"qwen2", describe_llama},
    {"qwen3", describe_llama},
    {"qwen3_moe", describe_llama},
    {"qwen3_5", describe_qwen3_5},
    {"qwen3_5_text", describe_qwen3_5},
    {"qwen3_5_moe", describe_qwen3_5},
    {"qwen3_5_moe_text", describe_qwen3_5},
    {"granite", describe_granite},
    {"granitemoe", describe_granite},
    {"granitemoehybrid", describe_granite},
    {"lfm2", describe_lfm2},
    {"lfm2_moe", describe_lfm2},
    {"olmo2", describe_olmo2},
    {"phi3", describe_phi3},
    {"gemma2", describe_gemma},
    {"gemma3", describe_gemma},
    {"gemma3_text", describe_gemma},
    {"gemma4", describe_gemma},
    {"gemma4_text", describe_gemma},
    {"gemma4_unified", describe_gemma},
    {"gemma4_unified_text", describe_gemma},
    {.model_type = "bert", .describe = describe_bert, .is_encoder_only = true},
    {.model_type = "roberta", .describe = describe_bert, .is_encoder_only = true},
    {.model_type = "xlm-roberta", .describe = describe_bert, .is_encoder_only = true},
    {.model_type = "modernbert", .describe = describe_modernbert, .is_encoder_only = true},
    {"t5", describe_t5},
    {"mt5", describe_t5},
    {"bart", describe_bart},
    {"marian", describe_marian},
    {"m2m_100", describe_m2m100},
    {"jmangatranslator-fast", describe_modernbert_translator},
};

}  // namespace strop
