#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "program/ops.h"

namespace strop {

enum class Pooling { kFirst, kMax, kMean, kMeanBySqrtLength, kWeightedMean, kLast };

/// activation(weights x input + bias). It meets one row for each text, so it stays in fp32 on the host.
struct DenseLayer {
  VectorId weights;  ///< [columns][depth]
  VectorId bias = kAbsent;
  Activation activation = Activation::kIdentity;
};

struct UnitLength {};

/// Keeps the first elements.
struct Shortening {
  int width;
};

using HeadStep = std::variant<DenseLayer, NormParameters, Activation, UnitLength, Shortening>;

/// How a model's last hidden states become one vector for each text or, in a reranker, one score for each pair.
struct Embedder {
  /// Why the model can do neither; empty if it can.
  std::string refusal;
  bool is_reranker = false;

  int max_tokens = 0;  ///< special tokens and the prompt included
  bool lowercases = false;
  bool truncates_start = false;
  bool marks_token_types = true;
  std::map<std::string, std::string> prompts;  ///< by name
  std::string default_prompt;

  ValueId states = kAbsent;
  std::vector<Pooling> poolings = {Pooling::kMean};  ///< their results lie side by side
  bool pools_prompt = true;
  std::vector<HeadStep> head;
  int width = 0;  ///< of the result

  /// The model was trained so that the start of a vector is a vector too: at these widths, or with none at any.
  bool is_matryoshka = false;
  std::vector<int> matryoshka_widths;
};

}  // namespace strop
