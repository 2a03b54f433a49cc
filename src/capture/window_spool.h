#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

#include "capture/batch.h"

namespace strop {

/// Windows in a nameless temporary file, four bytes a token. It lets a corpus be checked and counted before the first
/// row is computed, and be cut into shares, even if it can be read only once.
class WindowSpool {
 public:
  WindowSpool();

  /// The windows that follow are of a document that begins at this offset in the corpus. Offsets must rise.
  void begin_document(std::uint64_t offset);
  void write(const Window& window);
  /// Ends the writing, and leaves only the documents that begin in [begin, end) to be read. Returns their number.
  std::uint64_t keep_share(std::uint64_t begin, std::uint64_t end, const Poll& poll);
  /// Ends the writing too. The next window to be read is the first.
  void rewind();
  /// Returns false after the last.
  bool read(Window& window);

 private:
  struct Head;
  bool read_head(Head& head);
  [[noreturn]] void reject() const;

  std::string folder_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::int64_t share_start_ = 0;          ///< in the file
  std::uint64_t share_end_ = UINT64_MAX;  ///< in the corpus
  bool has_ended_ = false;
};

}  // namespace strop
