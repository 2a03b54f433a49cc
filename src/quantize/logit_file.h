#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>

namespace strop {

/// Holds a reference's logits on disk: at a large vocabulary they take a megabyte a token. The file has no name, so
/// nothing is left of it however the process ends.
class LogitFile {
 public:
  /// Creates `folder` if need be, and claims the space there at once.
  LogitFile(std::filesystem::path folder, std::size_t floats);

  void append(std::span<const float> logits);
  /// Reading starts again from the first.
  void rewind();
  void read(std::span<float> logits);

 private:
  [[noreturn]] void fail_with(int cause) const;

  struct Close {
    void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
  };
  std::filesystem::path folder_;
  std::size_t bytes_;
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace strop
