#pragma once

#include <cstdint>

// Kernels' arguments are plain structs whose fields have four or eight bytes and their natural alignment, so that a
// shader can declare the same layout. Their pointers are addresses on the device, which the host only does sums with.
namespace strop::gpu {

static_assert(sizeof(void*) == 8);

/// A bool or a small enum in four bytes.
template <class T>
class Word {
 public:
  constexpr Word() = default;
  constexpr Word(T value) : bits_(static_cast<std::uint32_t>(value)) {}
  constexpr operator T() const { return static_cast<T>(bits_); }

 private:
  std::uint32_t bits_ = 0;
};

using Flag = Word<bool>;

}  // namespace strop::gpu
