#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string_view>

namespace strop {

/// A file or folder under tests/data.
std::filesystem::path test_data(std::string_view name);

/// Passes if `action` throws an Error whose message holds every one of `parts`.
testing::AssertionResult fails_with(const std::function<void()>& action, std::initializer_list<std::string_view> parts);

/// An empty folder that is removed afterwards.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::filesystem::path& path() const { return path_; }
  /// Creates a file, and the folders above it.
  std::filesystem::path write(std::string_view name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace strop
