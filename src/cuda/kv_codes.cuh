#pragma once

#include "cuda/rows.cuh"

// weights/kv_codes.h for a block of threads. Every thread calls each function that changes a head.
namespace strop::cuda {

constexpr int kKvUnit = KvPart::kUnit;

/// One head. Each part of it is padded with zeros to whole units.
struct HeadVector {
  alignas(16) float values[KvShape::kWidestHead + kKvUnit];
};

__device__ __forceinline__ int units_of(const KvPart& part) { return (part.size + kKvUnit - 1) / kKvUnit; }
__device__ __forceinline__ bool is_coded(const KvPart& part) { return part.bits < 16; }

using PageTable = std::byte* const*;

__device__ __forceinline__ std::byte* page_of(const KvShape& shape, PageTable table, int position) {
  const unsigned slot = position < shape.ring ? position : position % shape.ring;
  return table[shape.first_entry + slot / KvShape::kPagePositions * shape.entry_step];
}

__device__ __forceinline__ std::byte* position_in(const KvShape& shape, PageTable table, int position) {
  return page_of(shape, table, position) +
         static_cast<unsigned>(position) % KvShape::kPagePositions * shape.position_bytes;
}

__device__ __forceinline__ int codes_of(const KvPart& part, int head) {
  return part.codes + head * units_of(part) * part.bits;
}

__device__ inline void change_signs(const KvTables& tables, float* values, int size) {
  const float factor = 1 / sqrtf(static_cast<float>(size));
  for (int i = thread_index(); i < size; i += thread_count()) values[i] *= factor * tables.signs[i % KvTables::kSigns];
  __syncthreads();
}

__device__ inline void hadamard(float* values, int size) {
  for (int half = 1; half < size; half *= 2) {
    for (int pair = thread_index(); pair < size / 2; pair += thread_count()) {
      const int low = 2 * pair - (pair & (half - 1));
      const float a = values[low];
      const float b = values[low + half];
      values[low] = a + b;
      values[low + half] = a - b;
    }
    __syncthreads();
  }
}

/// Of a coded part in shared memory, between barriers.
__device__ inline void rotate_part(const KvTables& tables, const KvPart& part, float* values, bool back) {
  if (part.size == 0 || !is_coded(part)) return;
  int run = 1;
  while (2 * run <= part.size) run *= 2;
  const int passes = run == part.size ? 1 : 2;
  for (int pass = 0; pass < passes; ++pass) {
    float* first = values + ((back ? passes - 1 - pass : pass) == 0 ? 0 : part.size - run);
    if (!back) change_signs(tables, first, run);
    hadamard(first, run);
    if (back) change_signs(tables, first, run);
  }
}

/// Puts a head of a query or a key into the order and rotation in which keys are held. Ends in a barrier.
__device__ inline void to_key_space(const KvShape& shape, const float* head, float* out) {
  const int second = units_of(shape.keys[0]) * kKvUnit;
  for (int i = thread_index(); i < second + units_of(shape.keys[1]) * kKvUnit; i += thread_count()) {
    const bool rotated = i < second;
    const int j = rotated ? i : i - second;
    const int size = rotated ? shape.keys[0].size : shape.keys[1].size;
    // Of two parts, the first has the rotated pairs from both halves of what RoPE covers, and the second the rest.
    const int half = (shape.head_size - shape.unrotated) / 2;
    const int pairs = shape.keys[1].size != 0 ? shape.rope_pairs : half;
    const int source = rotated ? (j < pairs ? j : j - pairs + half) : j + (j < half - pairs ? pairs : 2 * pairs);
    out[i] = j < size ? head[source] : 0;
  }
  __syncthreads();
  rotate_part(*shape.tables, shape.keys[0], out, false);
  rotate_part(*shape.tables, shape.keys[1], out + second, false);
}

__device__ inline void encode_codes(const KvTables& tables, const KvPart& part, bool unbiased, const float* values,
                                    std::byte* codes, std::byte* scale_out) {
  double energy = 0;
  float largest = 0;
  for (int i = thread_index(); i < part.size; i += thread_count()) {
    energy += static_cast<double>(values[i]) * values[i];
    largest = fmaxf(largest, fabsf(values[i]));
  }
  energy = reduce_block(energy, Sum{});
  const bool finite = energy < INFINITY;
  const bool usable = finite && energy >= 1e-50;
  float scale = part.bits == 8 ? from_bf16(to_bf16_bits(reduce_block(largest, Largest{}) * (1.004F / 127))) : 1;
  const float inverse = 1 / scale;
  const auto deviation = static_cast<float>(sqrt(energy / part.size));
  const int magnitudes = 1 << (part.bits - 1);

  double fit = 0;
  for (int unit = thread_index(); unit < units_of(part); unit += thread_count()) {
    std::uint64_t packed = 0;
    for (int i = 0; usable && i < min(kKvUnit, part.size - unit * kKvUnit); ++i) {
      const float value = values[unit * kKvUnit + i];
      int code = 0;
      if (part.bits == 8) {
        code = static_cast<int>(value * inverse + copysignf(0.5F, value)) & 0xFF;
      } else {
        const float* levels = tables.levels[part.bits / 2];
        for (int m = 1; m < magnitudes; ++m) code += fabsf(value) > deviation * (0.5F * (levels[m - 1] + levels[m]));
        fit += levels[code] * (unbiased ? fabsf(value) : levels[code]);
        if (value < 0) code += magnitudes;
      }
      packed |= static_cast<std::uint64_t>(code) << i * part.bits;
    }
    for (int i = 0; i < part.bits; ++i) store(codes + unit * part.bits + i, static_cast<std::uint8_t>(packed >> 8 * i));
  }
  if (part.bits != 8) {
    fit = reduce_block(fit, Sum{});
    scale = static_cast<float>(unbiased ? energy / fit : sqrt(energy / fit));
  }
  if (thread_index() == 0) store(scale_out, to_bf16_bits(usable ? scale : finite ? 0 : NAN));
}

/// `values` are padded, and rotated if the part is coded.
__device__ inline void encode_part(const KvTables& tables, const KvPart& part, bool unbiased, const float* values,
                                   std::byte* position, int head) {
  if (part.size == 0) return;
  std::byte* codes = position + codes_of(part, head);
  if (is_coded(part)) return encode_codes(tables, part, unbiased, values, codes, position + part.scales + 2 * head);
  for (int i = thread_index(); i < units_of(part) * kKvUnit; i += thread_count()) {
    if (part.bits == 32) {
      store(codes + 4 * i, values[i]);
    } else {
      store(codes + 2 * i, to_f16_bits(values[i]));
    }
  }
}

__device__ __forceinline__ float scale_of(const KvPart& part, const std::byte* position, int head) {
  return is_coded(part) ? from_bf16(load<std::uint16_t>(position + part.scales + 2 * head)) : 1;
}

/// Eight dimensions, before their scale.
template <int Bits>
__device__ __forceinline__ void read_unit(const KvTables& tables, const std::byte* unit, float (&out)[kKvUnit]) {
  if constexpr (Bits >= 16) {
    const auto low = load<uint4>(unit);
    const auto high = Bits == 32 ? load<uint4>(unit + sizeof(uint4)) : low;
    const unsigned words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    STROP_UNROLL
    for (int i = 0; i < kKvUnit; ++i) {
      out[i] =
          Bits == 32 ? __uint_as_float(words[i]) : from_f16(static_cast<std::uint16_t>(words[i / 2] >> i % 2 * 16));
    }
  } else if constexpr (Bits == 8) {
    const auto codes = load<std::uint64_t>(unit);
    STROP_UNROLL
    for (int i = 0; i < kKvUnit; ++i) out[i] = static_cast<std::int8_t>(codes >> 8 * i);
  } else {
    using Codes = std::conditional_t<Bits == 4, unsigned, std::conditional_t<Bits == 2, std::uint16_t, std::uint8_t>>;
    const unsigned codes = load<Codes>(unit);
    STROP_UNROLL
    for (int i = 0; i < kKvUnit; ++i) out[i] = tables.levels[Bits / 2][codes >> i * Bits & ((1U << Bits) - 1)];
  }
}

struct UnitRange {
  int first;
  int end;
  int step;
};

// A unit past the end repeats the first and must count for nothing, so that no branch keeps the loads apart.
template <int Bits, class Address, class Use>
__device__ __forceinline__ void read_units_of(const KvTables& tables, UnitRange range, const Address& address,
                                              const Use& use) {
  constexpr int kInFlight = Bits >= 8 ? 4 : 2;
  for (int start = range.first; start < range.end; start += kInFlight * range.step) {
    const auto counts = [&](int i) { return start + i * range.step < range.end; };
    const auto index = [&](int i) { return counts(i) ? start + i * range.step : start; };
    float units[kInFlight][kKvUnit];
    STROP_UNROLL
    for (int i = 0; i < kInFlight; ++i) read_unit<Bits>(tables, address(index(i)), units[i]);
    STROP_UNROLL
    for (int i = 0; i < kInFlight; ++i) use(index(i), counts(i) ? 1.0F : 0.0F, units[i]);
  }
}

/// Calls `use(index, weight, dimensions)` for the unit at each `address(index)`. Extra calls have the weight 0, not 1.
template <class Address, class Use>
__device__ __forceinline__ void read_units(const KvTables& tables, const KvPart& part, UnitRange range,
                                           const Address& address, const Use& use) {
  switch (part.bits) {
    case 32:
      return read_units_of<32>(tables, range, address, use);
    case 16:
      return read_units_of<16>(tables, range, address, use);
    case 8:
      return read_units_of<8>(tables, range, address, use);
    case 4:
      return read_units_of<4>(tables, range, address, use);
    case 2:
      return read_units_of<2>(tables, range, address, use);
    default:
      return read_units_of<1>(tables, range, address, use);
  }
}

}  // namespace strop::cuda
