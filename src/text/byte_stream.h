#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

namespace strop {

/// The bytes of a file or a pipe, decompressed if it is gzip, zstd, xz or bzip2.
class ByteStream {
 public:
  /// "-" is standard input. Nothing is read yet.
  explicit ByteStream(const std::string& path);
  /// Bytes that are at hand. They are not decompressed, so their size bounds the work.
  ByteStream(std::string name, std::string_view bytes);
  ByteStream(ByteStream&&) noexcept;
  ~ByteStream();

  /// The path, or "standard input".
  const std::string& name() const;
  /// As soon as there are any, and empty at the end. They last until the next call. The first block is long enough to
  /// hold a signature, unless it is a whole line or all there is.
  std::string_view next_block();
  /// Whether more bytes, or the end, arrive within that time.
  bool arrives_within(std::chrono::milliseconds time) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace strop
