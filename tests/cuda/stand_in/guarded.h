#pragma once

#include <cstddef>
#include <cstdint>

namespace strop::cuda::stand_in {

/// Fills memory that has not been written. It is NaN as f32, f16 and bf16, and too large for an index. Arithmetic
/// passes it on.
constexpr std::uint32_t kUnwritten = 0x7FFA7FFA;
void mark_unwritten(std::byte* data, std::size_t bytes);

/// Memory that ends as near to an inaccessible page as its alignment allows. Its addresses are never used again.
class Guarded {
 public:
  Guarded(std::size_t size, std::size_t alignment);
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  /// False if the bytes just before or after it have been written.
  bool margins_intact() const;
  void mark_margins();

 private:
  std::byte* pages_;
  std::size_t page_bytes_;
  std::byte* data_;
  std::size_t size_;
};

}  // namespace strop::cuda::stand_in
