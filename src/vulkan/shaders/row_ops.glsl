// gpu/arguments/row_ops.h
#include "frame.glsl"
#include "functions.glsl"

struct NormGroup {
  int width;
  int centered;
  float epsilon;
  Address gain;
  Address bias;
  float largest_gain;
  float largest_bias;
};

struct Epilogue {
  Address bias;
  int activation;
  Address factor_bias;
  View addend;
  View result;
};

struct Rotation {
  View source;
  View angles;
  int head_size;
  int pairs;
};

struct RotateArguments {
  RowSpan rows;
  int width;
  Rotation rotation;
  View result;
};

// `factor` is 1 if there is none.
void finish(Epilogue epilogue, int row, int column, int first_bias, float value, float factor) {
  const float bias = float_or(epilogue.bias, first_bias + column, 0);
  const float factor_bias = float_or(epilogue.factor_bias, first_bias + column, 0);
  float addend = 0;
  if (epilogue.addend.data != kNull) addend = element(epilogue.addend, row, column);
  const float result = activate(epilogue.activation, value + bias) * (factor + factor_bias) + addend;
  set_element(epilogue.result, row, column, result);
}

float rotated_element(Rotation rotation, int row, int column) {
  const float own = element(rotation.source, row, column);
  const int within = column % rotation.head_size;
  if (within >= 2 * rotation.pairs) return own;
  const bool is_low = within < rotation.pairs;
  const int pair = is_low ? within : within - rotation.pairs;
  const float other = element(rotation.source, row, is_low ? column + rotation.pairs : column - rotation.pairs);
  const float sine = element(rotation.angles, row, rotation.pairs + pair);
  return own * element(rotation.angles, row, pair) + (is_low ? -other : other) * sine;
}
