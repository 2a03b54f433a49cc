#pragma once

#include <fmt/format.h>
#include <xxhash.h>

#include <memory>
#include <new>
#include <span>
#include <string>

namespace strop {

/// XXH3 of bytes that come in pieces.
class Digest {
 public:
  Digest() {
    if (!state_) throw std::bad_alloc();
    XXH3_64bits_reset(state_.get());
  }

  template <class Range>
  void add(const Range& values) {
    XXH3_64bits_update(state_.get(), std::data(values), std::span(values).size_bytes());
  }
  std::uint64_t value() const { return XXH3_64bits_digest(state_.get()); }
  std::string hex() const { return fmt::format("{:016x}", value()); }

 private:
  std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state_{XXH3_createState(), XXH3_freeState};
};

}  // namespace strop
