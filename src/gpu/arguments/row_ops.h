#pragma once

#include "gpu/arguments/frame.h"
#include "program/activation.h"

// The ops whose rows are independent and cheap. program/ops.h says what each computes.
namespace strop::gpu {

struct NormGroup {
  int width = 0;
  Flag centered = false;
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

inline Epilogue columns_from(Epilogue epilogue, int first) {
  const auto skip = [&](auto*& data) { data = data != nullptr ? data + first : nullptr; };
  skip(epilogue.bias);
  skip(epilogue.factor_bias);
  skip(epilogue.addend.data);
  skip(epilogue.output.data);
  return epilogue;
}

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
  View input;  ///< from its first column that is taken; without data for zeros
  View output;
};

struct GatherArguments {
  RowSpan rows;
  int width;
  const float* order;  ///< the input's column for each of the output's
  View input;
  View output;
};

}  // namespace strop::gpu
