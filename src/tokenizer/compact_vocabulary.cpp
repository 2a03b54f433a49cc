#include "tokenizer/compact_vocabulary.h"

#include <algorithm>

#include "base/json.h"

namespace strop {

CompactVocabulary::CompactVocabulary(const std::filesystem::path& path) {
  constexpr int kLargestPiece = 1 << 24;
  const Json file = Json::read(path);
  for (const Json& piece : file["dat_ids"].elements()) pieces_.push_back(piece.integer(-kLargestPiece, kLargestPiece));
  if (pieces_.empty()) file["dat_ids"].reject("is empty. Download the file again");
  const Json bytes = file["byte_piece_ids"];
  if (bytes.size() != 256) bytes.reject("must list the pieces of all 256 bytes. Download the file again");
  for (const Json& piece : bytes.elements()) {
    const auto token = std::ranges::find(pieces_, piece.integer(0, kLargestPiece));
    byte_tokens_.push_back(token == pieces_.end() ? -1 : static_cast<TokenId>(token - pieces_.begin()));
  }
}

std::vector<int> CompactVocabulary::pieces(std::span<const TokenId> ids) const {
  constexpr int kFirstPrinted = 4;
  std::vector<int> result;
  for (const TokenId id : ids) {
    if (id >= 0 && id < size() && pieces_[id] >= kFirstPrinted) result.push_back(pieces_[id]);
  }
  return result;
}

int CompactVocabulary::piece_limit() const { return std::ranges::max(pieces_) + 1; }

std::vector<std::vector<TokenId>> CompactVocabulary::kana_beginnings() const {
  std::vector<std::vector<TokenId>> runs;
  const auto add = [&](std::initializer_list<int> lead, int first, int last) {
    for (int byte = first; byte <= last; ++byte) {
      std::vector<TokenId> run;
      for (const int earlier : lead) run.push_back(byte_tokens_[earlier]);
      run.push_back(byte_tokens_[byte]);
      if (std::ranges::min(run) >= 0) runs.push_back(std::move(run));
    }
  };
  add({0xE3}, 0x81, 0x83);        // hiragana and katakana
  add({0xE3, 0x87}, 0xB0, 0xBF);  // phonetic extensions
  add({0xEF, 0xBD}, 0xA6, 0xBF);  // half-width katakana
  add({0xEF, 0xBE}, 0x80, 0x9D);
  return runs;
}

}  // namespace strop
