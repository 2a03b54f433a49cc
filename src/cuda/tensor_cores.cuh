#pragma once

#include "cuda/kernel.cuh"

// Tensor cores multiply short floats exactly and add the products in fp32. An fp32 value goes in as two parts: a short
// float near it, and what that leaves over. Two parts of f16 keep 22 significant bits, once a power of two has
// brought the value into their range. Two of tf32 keep 21.
//
// A warp's operands are spread over its lanes. With g = lane / 4 and t = lane % 4, and two f16 to a word:
//   a, 16 by 16     x: row g, columns 2t and 2t + 1   y: likewise in row g + 8   z, w: likewise, 8 columns on
//   b, 16 by 8      x: column g, rows 2t and 2t + 1   y: likewise, 8 rows on
//   sums, 16 by 8   0, 1: row g, columns 2t and 2t + 1   2, 3: likewise in row g + 8
// With tf32 the depth is 8, and a word is one value: t stands for the pair 2t and 2t + 1, and t + 4 for that 8 on.
namespace strop::cuda {

#ifdef __CUDACC__
/// Rounds to nearest. `low` takes the low half of the word.
__device__ __forceinline__ unsigned pack_f16(float low, float high) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

#define STROP_WARP_PRODUCT(shape, type)                                               \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))

/// sums += a x b. Every lane of the warp calls it.
__device__ __forceinline__ void add_f16_product(float (&sums)[4], uint4 a, uint2 b) {
  STROP_WARP_PRODUCT("m16n8k16", "f16");
}
__device__ __forceinline__ void add_tf32_product(float (&sums)[4], uint4 a, uint2 b) {
  STROP_WARP_PRODUCT("m16n8k8", "tf32");
}
#undef STROP_WARP_PRODUCT

/// Volatile, because parts that were moved out of a loop would take twice the registers.
__device__ __forceinline__ unsigned cut_to_tf32(float value) {
  unsigned bits;
  asm volatile("and.b32 %0, %1, 0xFFFFE000;" : "=r"(bits) : "r"(__float_as_uint(value)));
  return bits;
}
#endif

__device__ __forceinline__ std::uint16_t half_of(unsigned word, int which) {
  return static_cast<std::uint16_t>(word >> (16 * which));
}

/// They stay in registers as long as `index` is known after unrolling.
__device__ __forceinline__ unsigned word_of(uint4 words, int index) {
  return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

__device__ __forceinline__ void split_f16(float low, float high, unsigned& first, unsigned& second) {
  first = pack_f16(low, high);
  second = pack_f16(low - from_f16(half_of(first, 0)), high - from_f16(half_of(first, 1)));
}

__device__ __forceinline__ void split_tf32(float value, unsigned& first, unsigned& second) {
  first = cut_to_tf32(value);
  second = __float_as_uint(value - __uint_as_float(first));
}

/// A b operand of 128 columns in shared memory. Each column has 128 bytes: four *slices* of 16 values. Hopper's
/// swizzle keeps their 16-byte pieces apart in the banks.
struct SharedTile {
  static constexpr int kColumns = 128;
  static constexpr int kColumnBytes = 128;
  static constexpr int kBytes = kColumns * kColumnBytes;
  static constexpr int kAlignment = 1024;

  using Sums = float[kColumns / 8][4];

  __device__ __forceinline__ static int offset(int column, int piece) {
    return column * kColumnBytes + (piece ^ column % 8) * 16;
  }
};

// Hopper multiplies for four warps at once, while they go on. So all warps of the block call these together, between
// begin_tile_products and end_tile_products, and leave the operands alone until wait_for_tile_products.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/// Before the barrier that follows a thread's writes to a tile.
__device__ __forceinline__ void publish_tiles() { asm volatile("fence.proxy.async.shared::cta;" : : : "memory"); }
__device__ __forceinline__ void begin_tile_products() { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }
__device__ __forceinline__ void end_tile_products() { asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory"); }

/// For all but the last `Pending` groups.
template <int Pending>
__device__ __forceinline__ void wait_for_tile_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

/// sums += a x one slice of the tile, in at least the first `columns` columns.
__device__ __forceinline__ void add_tile_product(SharedTile::Sums& sums, uint4 a, const std::byte* tile, int slice,
                                                 int /*columns*/) {
  constexpr std::uint64_t kSwizzled = 1ULL << 62 | std::uint64_t{8 * SharedTile::kColumnBytes / 16} << 32 | 1 << 16;
  const std::uint64_t descriptor = kSwizzled | ((__cvta_generic_to_shared(tile) & 0x3FFFF) / 16 + 2 * slice);
#define STROP_SUMS(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
      "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
      : STROP_SUMS(0), STROP_SUMS(1), STROP_SUMS(2), STROP_SUMS(3), STROP_SUMS(4), STROP_SUMS(5), STROP_SUMS(6),
        STROP_SUMS(7), STROP_SUMS(8), STROP_SUMS(9), STROP_SUMS(10), STROP_SUMS(11), STROP_SUMS(12), STROP_SUMS(13),
        STROP_SUMS(14), STROP_SUMS(15)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
#undef STROP_SUMS
}
#else
__device__ __forceinline__ void publish_tiles() {}
__device__ __forceinline__ void begin_tile_products() {}
__device__ __forceinline__ void end_tile_products() {}
template <int Pending>
__device__ __forceinline__ void wait_for_tile_products() {}

__device__ __forceinline__ void add_tile_product(SharedTile::Sums& sums, uint4 a, const std::byte* tile, int slice,
                                                 int columns) {
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  STROP_UNROLL
  for (int i = 0; i < SharedTile::kColumns / 8; ++i) {
    if (i / 4 * 32 >= columns) continue;
    const auto word = [&](int piece) {
      return load<unsigned>(tile + SharedTile::offset(8 * i + lane / 4, 2 * slice + piece) + lane % 4 * 4);
    };
    add_f16_product(sums[i], a, make_uint2(word(0), word(1)));
  }
}
#endif

}  // namespace strop::cuda
