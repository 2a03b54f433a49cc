#pragma once

#include "cuda/frame.h"
#include "cuda/runtime.h"
#include "program/activation.h"

// The ops whose rows are independent and cheap. program/ops.h says what each computes.
namespace strop::cuda {

struct NormGroup {
  int width = 0;
  bool centered = false;
  float epsilon = 0;
  const float* gain = nullptr;
  const float* bias = nullptr;
  float largest_gain = 0;  ///< in magnitude
  float largest_bias = 0;
};

struct NormArguments {
  RowSpan rows;
  View input;
  View output;
  NormGroup group;
  int groups;
};

/// output = activation(input + bias) * (factor + factor_bias) + addend, without the parts that are null
struct Epilogue {
  const float* bias = nullptr;
  Activation activation = Activation::kIdentity;
  const float* factor_bias = nullptr;
  View addend;
  View output;
};

struct CombineArguments {
  RowSpan rows;
  int width;
  View input;  ///< may be the output
  View factor;
  Epilogue epilogue;
  float constant = 1;  ///< multiplies the input first
};

struct AnglesArguments {
  RowSpan rows;
  const float* frequencies;
  int count;
  float scale;
  View output;
};

/// A value whose heads begin with so many pairs that are rotated as they are read.
struct Rotation {
  View input;
  View angles;
  int head_size = 1;
  int pairs = 0;
};

struct RotateArguments {
  RowSpan rows;
  int width;
  Rotation rotation;
  View output;
};

struct SliceArguments {
  RowSpan rows;
  int width;
  int from_head;  ///< the widths of a head in the input and in the output
  int to_head;
  View input;  ///< from its first column that is taken
  View output;
};

struct GatherArguments {
  RowSpan rows;
  int width;
  const float* order;  ///< the input's column for each of the output's
  View input;
  View output;
};

STROP_LAUNCHER void launch_norm(Stream& stream, const NormArguments& arguments);
STROP_LAUNCHER void launch_combine(Stream& stream, const CombineArguments& arguments);
STROP_LAUNCHER void launch_angles(Stream& stream, const AnglesArguments& arguments);
STROP_LAUNCHER void launch_slice(Stream& stream, const SliceArguments& arguments);
STROP_LAUNCHER void launch_gather(Stream& stream, const GatherArguments& arguments);
STROP_LAUNCHER void launch_rotate(Stream& stream, const RotateArguments& arguments);

}  // namespace strop::cuda
