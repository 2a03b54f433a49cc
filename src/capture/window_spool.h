#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "capture/batch.h"

namespace strop {

/// Windows in a nameless temporary file, four bytes a token. It lets a corpus be checked and counted before the first
/// row is computed, even if it comes from a pipe.
class WindowSpool {
 public:
  WindowSpool();

  void write(const Window& window);
  /// Ends the writing.
  void rewind();
  /// Returns false after the last.
  bool read(Window& window);

 private:
  [[noreturn]] void reject() const;

  std::string folder_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace strop
