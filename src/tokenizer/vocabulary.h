#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "strop/tokenizer.h"

namespace strop {

inline constexpr TokenId kNoToken = -1;

/// Many short strings in one allocation.
class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    ends_.push_back(static_cast<std::uint32_t>(bytes_.size()));
  }
  std::size_t size() const { return ends_.size() - 1; }
  std::string_view operator[](std::size_t index) const {
    return {bytes_.data() + ends_[index], ends_[index + 1] - ends_[index]};
  }

 private:
  std::string bytes_;
  std::vector<std::uint32_t> ends_{0};
};

/// Spellings and their ids, looked up both ways. Where either repeats, the later entry wins.
class Vocabulary {
 public:
  Vocabulary(StringList spellings, std::vector<TokenId> ids);

  /// kNoToken if there is none.
  TokenId find(std::string_view spelling) const {
    const int entry = slots_[slot_of(spelling)];
    return entry < 0 ? kNoToken : ids_[entry];
  }
  bool contains(TokenId id) const { return id >= 0 && id < id_limit() && entry_of_id_[id] >= 0; }
  /// The id must be in the vocabulary.
  std::string_view spelling(TokenId id) const { return spellings_[entry_of_id_[id]]; }
  /// One more than the largest id.
  int id_limit() const { return static_cast<int>(entry_of_id_.size()); }
  int distinct_spellings() const { return distinct_spellings_; }

  /// Appends the <0xNN> token of each byte. If one is lacking it appends nothing and returns false.
  bool append_byte_tokens(std::string_view bytes, std::vector<TokenId>& ids) const;

 private:
  std::size_t slot_of(std::string_view spelling) const;

  StringList spellings_;
  std::vector<TokenId> ids_;
  std::vector<int> slots_;  // An open-addressed table of entries; a node-based map takes five times the memory.
  std::vector<int> entry_of_id_;
  std::array<TokenId, 256> byte_tokens_{};
  int distinct_spellings_ = 0;
};

}  // namespace strop
