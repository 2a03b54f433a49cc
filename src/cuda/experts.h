#pragma once

#include "cuda/products.h"

// The ops around a routed product. program/ops.h says what each computes.
namespace strop::cuda {

struct RouteArguments {
  RowSpan rows;
  int experts;
  int slots;
  bool sigmoid;
  bool renormalize;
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

STROP_LAUNCHER void launch_route(Stream& stream, const RouteArguments& arguments);
STROP_LAUNCHER void launch_sort_slots(Stream& stream, const SortSlotsArguments& arguments);
STROP_LAUNCHER void launch_mix_slots(Stream& stream, const MixSlotsArguments& arguments);

}  // namespace strop::cuda
