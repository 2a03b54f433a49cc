#include <algorithm>

#include "text/utf8.h"
#include "tokenizer/word_model.h"

namespace strop {
namespace {

// Takes the longest known piece again and again. A word that cannot be spelled to its end is one unknown token.
class WordPiece {
 public:
  explicit WordPiece(const TokenizerFile& file) : vocabulary_(file.vocabulary) {
    const Json config = file.config["model"];
    prefix_ = config["continuing_subword_prefix"].string_or("##");
    most_characters_ = config["max_input_chars_per_word"].integer_or(100, 0, INT32_MAX);
    unknown_ = vocabulary_.find(config["unk_token"].string_or("[UNK]"));
    if (unknown_ == kNoToken) config["unk_token"].reject("is not in the WordPiece vocabulary");
    for (TokenId id = 0; id < vocabulary_.id_limit(); ++id) {
      if (vocabulary_.contains(id)) longest_piece_ = std::max(longest_piece_, vocabulary_.spelling(id).size());
    }
  }

  void operator()(std::string_view word, const ControlTokens& banned, Pacer& pacer, std::vector<TokenId>& ids) const {
    const std::size_t before = ids.size();
    if (std::ssize(word) - std::ranges::count_if(word, is_continuation_byte) <= most_characters_ &&
        spell(word, banned, pacer, ids)) {
      return;
    }
    ids.resize(before);
    ids.push_back(unknown_);
  }

 private:
  bool spell(std::string_view rest, const ControlTokens& banned, Pacer& pacer, std::vector<TokenId>& ids) const {
    std::string piece;
    for (std::size_t prefix_size = 0; !rest.empty(); prefix_size = prefix_.size()) {
      piece.assign(prefix_, 0, prefix_size).append(rest.substr(0, longest_piece_));
      TokenId id = kNoToken;
      // A cut inside a character matches nothing, since every spelling is UTF-8.
      for (; piece.size() > prefix_size; piece.pop_back()) {
        pacer.advance(piece.size());
        id = vocabulary_.find(piece);
        if (id != kNoToken && !banned.contains(id)) break;
      }
      if (piece.size() == prefix_size) return false;
      ids.push_back(id);
      rest.remove_prefix(piece.size() - prefix_size);
    }
    return true;
  }

  const Vocabulary& vocabulary_;
  std::string prefix_;
  int most_characters_;
  TokenId unknown_;
  std::size_t longest_piece_ = 0;
};

}  // namespace

WordModel read_wordpiece(const TokenizerFile& file) { return WordPiece(file); }

}  // namespace strop
