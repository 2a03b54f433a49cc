#version 460
#include "frame.glsl"

struct AnglesArguments {
  RowSpan rows;
  Address frequencies;
  int count;
  float scale;
  View result;
};
ARGUMENTS(AnglesArguments);

// An angle's part of a whole turn, in units of 2^-32. Integers keep it exact under fast maths.
uint turn_of(float angle) {
  // 2^64 / 2 pi
  const uint64_t kHigh = 0x28BE60DBul, kLow = 0x9391054Aul;
  const uint bits = floatBitsToUint(angle);
  const uint64_t mantissa = uint64_t(bits & 0x7FFFFFu | 0x800000u);
  const int exponent = int(bits >> 23 & 0xFFu) - 150;
  const uint64_t product = mantissa * kHigh + (mantissa * kLow >> 32);
  const uint turn = uint(exponent < 0 ? product >> min(-exponent, 63) : product << min(exponent, 32));
  return (bits & kSignBit) != 0 ? -turn : turn;
}

// Vulkan's own are only good to 2^-11, and only within one turn.
vec2 cosine_and_sine(float angle) {
  const uint turn = turn_of(angle);
  const uint quarter = (turn + 0x20000000u) >> 30;
  const float x = float(int(turn - (quarter << 30))) * (6.283185307179586 / 4294967296.0);
  const float q = x * x;
  const float sine = x + x * q * (-1.0 / 6 + q * (1.0 / 120 + q * (-1.0 / 5040 + q / 362880)));
  const float cosine = 1 + q * (-0.5 + q * (1.0 / 24 + q * (-1.0 / 720 + q * (1.0 / 40320 - q / 3628800))));
  const vec2 turned = (quarter & 1u) != 0 ? vec2(-sine, cosine) : vec2(cosine, sine);
  return (quarter & 2u) != 0 ? -turned : turned;
}

void run() {
  if (ROW >= count_rows(a.rows) || COLUMN >= a.count) return;
  const vec2 both = a.scale * cosine_and_sine(float(STATE(a.rows, ROW).position) * float_at(a.frequencies, COLUMN));
  set_element(a.result, ROW, COLUMN, both.x);
  set_element(a.result, ROW, a.count + COLUMN, both.y);
}
