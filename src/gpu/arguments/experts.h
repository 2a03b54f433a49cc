#pragma once

#include "gpu/arguments/products.h"

// The ops around a routed product. program/ops.h says what each computes.
namespace strop::gpu {

struct RouteArguments {
  RowSpan rows;
  int experts;
  int slots;
  Flag sigmoid;
  Flag renormalize;
  float epsilon;
  float scale;
  const float* selection_bias;
  const float* expert_scales;
  View logits;
  View output;
};

struct SortSlotsArguments {
  RowSpan rows;
  int experts;
  int slots;
  View routes;
  ExpertTiles output;
};

struct MixSlotsArguments {
  RowSpan rows;
  int slots;
  int width;
  View input;
  View routes;
  View output;
};

}  // namespace strop::gpu
