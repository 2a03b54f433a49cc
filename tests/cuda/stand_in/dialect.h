#pragma once

// CUDA's built-ins for g++, so that the product's .cu files run on the host. Only kernel.cuh includes it.

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/float16.h"
#include "cuda/stand_in/block.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define STROP_UNROLL
#define STROP_UNROLL_BY(count)
#define STROP_IN_PLACE const

#define threadIdx (::strop::cuda::stand_in::position.thread)
#define blockIdx (::strop::cuda::stand_in::position.block)
#define blockDim (::strop::cuda::stand_in::position.block_size)
#define gridDim (::strop::cuda::stand_in::position.grid_size)

#define STROP_VECTORS(name, T)                               \
  struct alignas(2 * sizeof(T)) name##2 {                    \
    T x, y;                                                  \
  };                                                         \
  struct alignas(4 * sizeof(T)) name##4 {                    \
    T x, y, z, w;                                            \
  };                                                         \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STROP_VECTORS(float, float)
STROP_VECTORS(int, int)
STROP_VECTORS(uint, unsigned)
STROP_VECTORS(short, short)
STROP_VECTORS(ushort, unsigned short)
STROP_VECTORS(char, signed char)
STROP_VECTORS(uchar, unsigned char)
#undef STROP_VECTORS

namespace strop::cuda::stand_in {

template <class Arguments>
void call(const void* kernel, const void* arguments) {
  reinterpret_cast<void (*)(Arguments)>(const_cast<void*>(kernel))(*static_cast<const Arguments*>(arguments));
}

inline int lane() { return position.lane; }

/// What lane `source` passed.
template <class T>
T shuffle(unsigned mask, T value, int source, Site site) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4 && sizeof(T) <= 8);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, &meet_warp(mask, bits, source, site)[source], sizeof value);
  return value;
}

}  // namespace strop::cuda::stand_in

#define STROP_SITE ::strop::cuda::stand_in::Site site = ::strop::cuda::stand_in::Site::here()

inline void __syncthreads(STROP_SITE) { strop::cuda::stand_in::meet_block(false, site); }
inline int __syncthreads_count(int vote, STROP_SITE) { return strop::cuda::stand_in::meet_block(vote != 0, site); }
inline int __syncthreads_or(int vote, STROP_SITE) { return __syncthreads_count(vote, site) != 0; }
inline void __syncwarp(unsigned mask = ~0U, STROP_SITE) {
  strop::cuda::stand_in::meet_warp(mask, 0, strop::cuda::stand_in::lane(), site);
}
inline void __threadfence() {}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, STROP_SITE) {
  const int first = strop::cuda::stand_in::lane() & -width;
  return strop::cuda::stand_in::shuffle(mask, value, first + (source & (width - 1)), site);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, STROP_SITE) {
  const int lane = strop::cuda::stand_in::lane();
  return strop::cuda::stand_in::shuffle(mask, value, (lane ^ flip) < (lane & -width) + width ? lane ^ flip : lane,
                                        site);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32, STROP_SITE) {
  const int lane = strop::cuda::stand_in::lane(), step = static_cast<int>(distance);
  return strop::cuda::stand_in::shuffle(mask, value, lane % width + step < width ? lane + step : lane, site);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32, STROP_SITE) {
  const int lane = strop::cuda::stand_in::lane(), step = static_cast<int>(distance);
  return strop::cuda::stand_in::shuffle(mask, value, lane % width >= step ? lane - step : lane, site);
}
inline unsigned __ballot_sync(unsigned mask, int vote, STROP_SITE) {
  const std::uint64_t* votes = strop::cuda::stand_in::meet_warp(mask, vote != 0, strop::cuda::stand_in::lane(), site);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= static_cast<unsigned>(votes[lane]) << lane;
  return ballot;
}
inline unsigned __reduce_max_sync(unsigned mask, unsigned value, STROP_SITE) {
  const std::uint64_t* values = strop::cuda::stand_in::meet_warp(mask, value, strop::cuda::stand_in::lane(), site);
  for (int lane = 0; lane < 32; ++lane) value = values[lane] > value ? static_cast<unsigned>(values[lane]) : value;
  return value;
}
inline int __any_sync(unsigned mask, int vote, STROP_SITE) { return __ballot_sync(mask, vote, site) != 0; }
inline int __all_sync(unsigned mask, int vote, STROP_SITE) { return __ballot_sync(mask, !vote, site) == 0; }

#undef STROP_SITE

// Threads switch only at barriers and shuffles, so plain code is atomic.
#define STROP_ATOMIC(name, result)                    \
  template <class T>                                  \
  T name(T* address, std::type_identity_t<T> value) { \
    const T old = *address;                           \
    *address = result;                                \
    return old;                                       \
  }
STROP_ATOMIC(atomicAdd, old + value)
STROP_ATOMIC(atomicMin, value < old ? value : old)
STROP_ATOMIC(atomicMax, value > old ? value : old)
STROP_ATOMIC(atomicOr, old | value)
STROP_ATOMIC(atomicExch, value)
#undef STROP_ATOMIC

template <class T>
T __ldg(const T* address) {
  return *address;
}
template <class T>
T __ldcg(const T* address) {
  return *address;
}

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline int __float2int_rn(float value) {
  if (value != value) return 0;
  return value >= 0x1p31F ? INT32_MAX : value <= -0x1p31F ? INT32_MIN : static_cast<int>(rintf(value));
}
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline int __clz(int bits) { return bits == 0 ? 32 : __builtin_clz(bits); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((std::uint64_t{high} << 32 | low) >> shift % 32);
}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  const auto pick = [&](int i) { return static_cast<unsigned>(bytes >> (selectors >> 4 * i & 7) * 8 & 0xFF) << 8 * i; };
  return pick(0) | pick(1) | pick(2) | pick(3);
}
inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<signed char>(a >> shift) * static_cast<signed char>(b >> shift);
  }
  return sum;
}

namespace strop::cuda {

template <class T>
T& block_shared() {
  static_assert(std::is_trivially_default_constructible_v<T>);
  static char key;
  return *static_cast<T*>(stand_in::static_shared(&key, sizeof(T), alignof(T)));
}

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(stand_in::dynamic_shared_bytes());
}

inline std::byte* aligned_dynamic_shared(unsigned alignment) {
  auto* start = dynamic_shared<std::byte>();
  return start + (alignment - reinterpret_cast<std::uintptr_t>(start) % alignment) % alignment;
}

template <class T>
T load(const void* address) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignof(T) != 0) stand_in::misaligned();
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
T load_once(const void* address) {
  return load<T>(address);
}

template <class T>
void store(void* address, T value) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignof(T) != 0) stand_in::misaligned();
  std::memcpy(address, &value, sizeof value);
}

/// Reads, so that an address outside an allocation shows.
inline void prefetch_to_l2(const void* address) { static_cast<void>(+*static_cast<const volatile char*>(address)); }

inline void prefetch_to_l2(const std::byte* address, int bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % 16 != 0 || bytes % 16 != 0) stand_in::misaligned();
  if (bytes != 0) prefetch_to_l2(address + bytes - 1);
}

// Copies arrive at once, and kernels run one after another.
inline void copy_to_shared(void* to, const void* from) { store(to, load<uint4>(from)); }
inline void end_copies() {}
template <int Pending>
void wait_for_copies() {}
inline void let_next_kernel_start() {}
inline void wait_for_earlier_kernels() {}

inline float quick_exp2(float x) { return exp2f(x); }
inline float from_f16(std::uint16_t bits) { return to_float(F16{bits}); }
inline std::uint16_t to_f16_bits(float value) { return to_f16(value).bits; }
inline std::uint16_t to_bf16_bits(float value) { return to_bf16(value).bits; }

inline unsigned pack_f16(float low, float high) { return to_f16_bits(low) | unsigned{to_f16_bits(high)} << 16; }
inline unsigned cut_to_tf32(float value) { return __float_as_uint(value) & 0xFFFFE000U; }
inline void add_f16_product(float (&sums)[4], uint4 a, uint2 b, stand_in::Site site = stand_in::Site::here()) {
  stand_in::multiply_in_warp({{a.x, a.y, a.z, a.w}, {b.x, b.y}, sums}, false, site);
}
inline void add_tf32_product(float (&sums)[4], uint4 a, uint2 b, stand_in::Site site = stand_in::Site::here()) {
  stand_in::multiply_in_warp({{a.x, a.y, a.z, a.w}, {b.x, b.y}, sums}, true, site);
}

}  // namespace strop::cuda
