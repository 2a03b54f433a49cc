#pragma once

// What every .cu file includes. nvcc compiles those files for the product, and g++ compiles them again for the tests,
// over tests/cuda/stand_in/dialect.h, which lists the built-ins that a kernel may use.
//
// A kernel is a `__global__ void name(Arguments)` in an unnamed namespace. Host code reaches it through a function that
// launchers.h declares, and that calls `launch`. There is no `<<<>>>` and no `__shared__`.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cuda/launchers.h"

#ifdef __CUDACC__
#define STROP_UNROLL _Pragma("unroll")
#define STROP_PRAGMA(text) _Pragma(#text)
#define STROP_UNROLL_BY(count) STROP_PRAGMA(unroll count)
/// For an argument that a kernel indexes or points into. Each thread would otherwise copy it.
#define STROP_IN_PLACE const __grid_constant__
#else
#include "cuda/stand_in/dialect.h"
#endif

namespace strop::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFFU;

#ifdef __CUDACC__
/// The block's one uninitialised T, such as a struct of arrays. All of a kernel's together take at most 48 KiB.
template <class T>
__device__ __forceinline__ T& block_shared() {
  __shared__ T storage;
  return storage;
}

/// The block's LaunchShape::shared_bytes, uninitialised and aligned to 16 bytes.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ uint4 dynamic_storage[];
  return reinterpret_cast<T*>(dynamic_storage);
}

/// For a launch that has `alignment` bytes to spare.
__device__ __forceinline__ std::byte* aligned_dynamic_shared(unsigned alignment) {
  std::byte* start = dynamic_shared<std::byte>();
  return start + (alignment - __cvta_generic_to_shared(start) % alignment) % alignment;
}

/// Reads a T, such as a float4, in one access. The address is a multiple of T's alignment.
template <class T>
__device__ __forceinline__ T load(const void* address) {
  return *static_cast<const T*>(address);
}

/// For data that is not worth a place in the caches.
template <class T>
__device__ __forceinline__ T load_once(const void* address) {
  return __ldcs(static_cast<const T*>(address));
}

template <class T>
__device__ __forceinline__ void store(void* address, T value) {
  *static_cast<T*>(address) = value;
}

/// A hint, for an address inside an allocation.
__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
}

/// Address and size are multiples of 16.
__device__ __forceinline__ void prefetch_to_l2(const std::byte* address, int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(__cvta_generic_to_global(address)), "r"(bytes));
#else
  for (int offset = 0; offset < bytes; offset += 128) prefetch_to_l2(address + offset);
#endif
}

/// Starts to copy 16 aligned bytes. end_copies closes a group of the thread's copies.
__device__ __forceinline__ void copy_to_shared(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from))
               : "memory");
}

__device__ __forceinline__ void end_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

/// For all but the last `Pending` groups.
template <int Pending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

// See launch_early.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

/// Within two units in the last place. Results too small to be normal are 0.
__device__ __forceinline__ float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// One instruction each. cuda_fp16.h would add seconds to every file's build.
__device__ __forceinline__ float from_f16(std::uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// Rounds to nearest, ties to even, as does to_bf16_bits.
__device__ __forceinline__ std::uint16_t to_f16_bits(float value) {
  std::uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ __forceinline__ std::uint16_t to_bf16_bits(float value) {
  std::uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

__device__ __forceinline__ void wait_for_all_copies() {
  end_copies();
  wait_for_copies<0>();
}

__device__ __forceinline__ float from_bf16(std::uint16_t bits) { return __uint_as_float(std::uint32_t{bits} << 16); }

/// Every lane of the warp calls it, and all get the same bits.
__device__ __forceinline__ float warp_sum(float value) {
  STROP_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

/// Like fmaxf, it passes over NaN.
__device__ __forceinline__ float warp_max(float value) {
  STROP_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// How many blocks cover `count` items.
constexpr unsigned blocks_for(std::size_t count, std::size_t per_block) {
  return static_cast<unsigned>((count + per_block - 1) / per_block);
}

/// Queues a kernel with a copy of `arguments`. `name` is a literal, for error messages.
template <class Arguments>
void launch(Stream& stream, const char* name, void (*kernel)(Arguments), const LaunchShape& shape,
            std::type_identity_t<Arguments> arguments) {
  static_assert(std::is_trivially_copyable_v<Arguments> && sizeof(Arguments) <= 4096);
  KernelCall call{name, reinterpret_cast<const void*>(kernel), &arguments, sizeof(Arguments), nullptr};
#ifndef __CUDACC__
  call.call_on_host = stand_in::call<Arguments>;
#endif
  queue_kernel(stream, call, shape);
}

/// In a graph on Hopper, such a kernel may start while those before it still run. Until wait_for_earlier_kernels, which
/// it always calls, it writes nothing and reads only the model's constants and the Frame.
template <class Arguments>
void launch_early(Stream& stream, const char* name, void (*kernel)(Arguments), LaunchShape shape,
                  const std::type_identity_t<Arguments>& arguments) {
  shape.starts_early = true;
  launch(stream, name, kernel, shape, arguments);
}

}  // namespace strop::cuda
