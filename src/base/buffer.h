#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

namespace strop {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHugePage = 2U << 20;

/// Uninitialised memory, aligned to a cache line, in huge pages if it is large.
class Buffer {
 public:
  Buffer() = default;
  /// Throws Error if the memory cannot be had.
  explicit Buffer(std::size_t size);

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return size_; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

  /// Makes room for `size` bytes. The contents are lost if it has to grow.
  void reserve(std::size_t size) {
    if (size > size_) *this = Buffer(size);
  }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };
  std::unique_ptr<std::byte, Free> data_;
  std::size_t size_ = 0;
};

}  // namespace strop
