#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "text/mixed_text.h"

// A template is untrusted. Values charge the calling thread's budget whenever they are built or read, so that no
// filter or method can forget to. Every limit throws Error.
namespace strop::jinja {

inline constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMaxSteps = 10'000'000;
inline constexpr std::size_t kMaxTextBytes = std::size_t{16} << 20;
/// Everything that one rendering builds, even if it is freed again.
inline constexpr std::size_t kMaxBuiltBytes = std::size_t{256} << 20;
/// Of the source's expressions and blocks, and of values.
inline constexpr int kMaxNesting = 200;
/// Of expressions and blocks in progress, through all macro calls.
inline constexpr int kMaxCallDepth = 1000;

void renew_budget();
void spend_steps(std::size_t steps);
void spend_bytes(std::size_t bytes);
/// The ways to grow a text whose size the template decides. `stretch` points into the bytes of `source`.
void append(MixedText& text, const MixedText& source, std::string_view stretch);
void append(MixedText& text, const MixedText& more);
/// For the engine's own punctuation, numbers and escape sequences. A value's bytes never go this way.
void append_own(MixedText& text, std::string_view more);

/// Counts one level of recursion while it lives.
class Descent {
 public:
  Descent(int& depth, int limit);
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  int& depth_;
};

void check_nesting(int depth, int limit = kMaxNesting);

}  // namespace strop::jinja
