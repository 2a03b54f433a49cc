#include "reduce.glsl"

// A row's mean, or 0 if the norm does not centre it, and then what it is multiplied by. Every thread calls it.
vec2 measure_row(NormGroup norm, Address row) {
  float mean = 0;
  float moment = 0;
  ROLLED for (int power = norm.centered != 0 ? 1 : 2; power <= 2; ++power) {
    mean = moment;
    vec4 sums = vec4(0);
    for (int k = 4 * THREAD; k < norm.width; k += 4 * kThreads) {
      const vec4 x =
          mix(vec4(0), load_quad(row, k, norm.width) - mean, lessThan(k + ivec4(0, 1, 2, 3), ivec4(norm.width)));
      sums += power == 1 ? x : x * x;
    }
    moment = sum_of_all((sums.x + sums.y) + (sums.z + sums.w)) / float(norm.width);
  }
  return vec2(mean, inversesqrt(moment + norm.epsilon));
}

// The row's elements from `k` on, normed if there is a gain. Beyond `width` it gives zeros.
vec4 load_normed(NormGroup norm, vec2 measures, Address row, int k, int width) {
  const vec4 x = load_quad(row, k, width);
  if (norm.gain == kNull) return x;
  const vec4 gain = load_quad(norm.gain, k, width);
  const vec4 bias = load_quad(norm.bias, k, norm.bias == kNull ? 0 : width);
  return (x - measures.x) * measures.y * gain + bias;
}
