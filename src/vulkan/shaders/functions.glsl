// Functions of one number. Vulkan promises little of its own tanh, and of exp where it overflows.

// Comparisons, unlike min and max, let a NaN through.
float at_most(float x, float limit) { return x > limit ? limit : x; }
float at_least(float x, float limit) { return x < limit ? limit : x; }

float bounded_exp(float x) { return x < -87 ? 0 : exp(at_most(x, 87)); }
float logistic(float x) { return x < -87 ? 0 : 1 / (1 + bounded_exp(-x)); }

float hyperbolic_tangent(float x) {
  const float square = x * x;
  if (square < 0.04) return x * (1 + square * (-1.0 / 3 + square * (2.0 / 15 - square * (17.0 / 315))));
  return 2 * logistic(2 * x) - 1;
}

// The normal distribution's integral, by Abramowitz and Stegun's 7.1.26, which is good to 1e-7.
float normal_below(float x) {
  const float z = abs(x) * 0.70710678;
  const float t = 1 / (1 + 0.3275911 * z);
  const float series =
      t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  const float tail = 0.5 * series * bounded_exp(-z * z);
  return x < 0 ? tail : 1 - tail;
}

float softplus(float x) {
  const float e = bounded_exp(-abs(x));
  // log(1 + e) = 2 atanh(s), whose series keeps its precision where e is small.
  const float s = e / (2 + e);
  const float q = s * s;
  const float series = 1 + q * (1.0 / 3 + q * (1.0 / 5 + q * (1.0 / 7 + q * (1.0 / 9 + q * (1.0 / 11 + q / 13)))));
  return at_least(x, 0) + 2 * s * series;
}

// program/activation.h
const int kIdentity = 0, kRelu = 1, kSilu = 2, kGelu = 3, kGeluTanh = 4, kTanh = 5, kSigmoid = 6, kClampedSwish = 7;
const float kSwigluLimit = 7;

float activate(int activation, float x) {
  if (activation == kIdentity) return x;
  if (activation == kRelu) return at_least(x, 0);
  if (activation == kGelu) return x * normal_below(x);
  if (activation == kTanh) return hyperbolic_tangent(x);
  if (activation > kClampedSwish) return at_least(at_most(x, kSwigluLimit), -kSwigluLimit) + 1;
  float gate = x;
  if (activation == kGeluTanh) gate = 1.59576912 * (x + 0.044715 * x * x * x);
  if (activation == kClampedSwish) {
    x = at_most(x, kSwigluLimit);
    gate = 1.702 * x;
  }
  return (activation == kSigmoid ? 1 : x) * logistic(gate);
}
