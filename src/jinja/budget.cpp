#include "jinja/budget.h"

#include "base/error.h"

namespace strop::jinja {
namespace {

thread_local std::size_t steps_left = kMaxSteps;
thread_local std::size_t bytes_left = kMaxBuiltBytes;

template <class Append>
void grow(MixedText& text, std::size_t bytes, const Append& append_them) {
  if (text.bytes().size() + bytes > kMaxTextBytes) {
    fail("the template builds a text of more than {} MiB", kMaxTextBytes >> 20);
  }
  spend_steps(1);
  const std::size_t weight = text.weight();
  append_them();
  spend_bytes(text.weight() - weight);
}

}  // namespace

void renew_budget() {
  steps_left = kMaxSteps;
  bytes_left = kMaxBuiltBytes;
}

void spend_steps(std::size_t steps) {
  if (steps > steps_left) fail("the template takes more than {} steps", kMaxSteps);
  steps_left -= steps;
}

void spend_bytes(std::size_t bytes) {
  if (bytes > bytes_left) fail("the template builds more than {} MiB of values", kMaxBuiltBytes >> 20);
  bytes_left -= bytes;
}

void append(MixedText& text, const MixedText& source, std::string_view stretch) {
  grow(text, stretch.size(), [&] { text.append(source, stretch); });
}

void append(MixedText& text, const MixedText& more) { append(text, more, more.bytes()); }

void append_own(MixedText& text, std::string_view more) {
  grow(text, more.size(), [&] { text.append_own(more); });
}

Descent::Descent(int& depth, int limit) : depth_(depth) { check_nesting(++depth_, limit); }

void check_nesting(int depth, int limit) {
  if (depth > limit) fail("the template or its data nests deeper than {} levels", limit);
}

}  // namespace strop::jinja
