#include "tokenizer/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace strop {

Vocabulary::Vocabulary(StringList spellings, std::vector<TokenId> ids)
    : spellings_(std::move(spellings)),
      ids_(std::move(ids)),
      slots_(std::bit_ceil(2 * ids_.size() + 1), -1),
      entry_of_id_(ids_.empty() ? 0 : std::ranges::max(ids_) + 1, -1) {
  for (int entry = 0; entry < std::ssize(ids_); ++entry) {
    int& slot = slots_[slot_of(spellings_[entry])];
    distinct_spellings_ += slot < 0;
    slot = entry_of_id_[ids_[entry]] = entry;
  }
  for (int byte = 0; byte < 256; ++byte) byte_tokens_[byte] = find(fmt::format("<0x{:02X}>", byte));
}

bool Vocabulary::append_byte_tokens(std::string_view bytes, std::vector<TokenId>& ids) const {
  if (std::ranges::any_of(bytes, [&](unsigned char byte) { return byte_tokens_[byte] == kNoToken; })) return false;
  for (const unsigned char byte : bytes) ids.push_back(byte_tokens_[byte]);
  return true;
}

std::size_t Vocabulary::slot_of(std::string_view spelling) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>()(spelling) & mask;
  while (slots_[slot] >= 0 && spellings_[slots_[slot]] != spelling) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace strop
