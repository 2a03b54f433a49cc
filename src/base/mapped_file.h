#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace strop {

/// A regular file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

  /// Takes part of a MappedFile out of the process's resident memory. It stays readable.
  static void release(std::span<const std::byte> mapped);

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace strop
