#include "quantize/text_windows.h"

#include <algorithm>

#include "base/error.h"
#include "tokenizer/text_sample.h"

namespace strop {
namespace {

// Some models, such as Gemma, make no sense of a window without their BOS token.
std::vector<TokenId> opening_tokens(const Tokenizer& tokenizer) {
  std::vector<TokenId> framed = tokenizer.encode("a");
  const std::vector<TokenId> bare = tokenizer.encode("a", false);
  framed.erase(std::search(framed.begin(), framed.end(), bare.begin(), bare.end()), framed.end());
  return framed;
}

}  // namespace

std::vector<std::vector<TokenId>> read_windows(const std::filesystem::path& model, int vocab_size,
                                               const std::string& path, const TextForm& form, int context, int tokens) {
  const Tokenizer tokenizer(model.string());
  const std::vector<TokenId> opening = opening_tokens(tokenizer);
  std::vector<std::vector<TokenId>> windows;
  std::size_t left = tokens;
  // Far more than those tokens take, even in documents of a word or two.
  const std::size_t bytes = (1U << 20) + 128 * left;
  for (const Document& document : read_opening(path, form, bytes)) {
    if (left == 0) break;
    const bool tokenized = !document.ids.empty();
    const std::vector<TokenId> ids = tokenized ? document.ids : first_tokens(tokenizer, document.text, 2 * left);
    const bool opened = tokenized && std::ranges::mismatch(opening, ids).in1 == opening.end();
    for (auto next = ids.begin() + (opened ? std::ssize(opening) : 0); next != ids.end() && left > 0;) {
      std::vector<TokenId> window = opening;
      const std::size_t size = std::min<std::size_t>(context, left) + 1;
      while (next != ids.end() && window.size() < size) window.push_back(*next++);
      if (window.size() < 2 || window.size() == opening.size()) break;
      if (const TokenId id = std::ranges::max(window); id >= vocab_size) {
        fail("{}: its token {} is outside the model's vocabulary of {}. Use the model's own tokenizer", path, id,
             vocab_size);
      }
      left -= window.size() - 1;
      windows.push_back(std::move(window));
    }
  }
  if (windows.empty()) fail("{}: there is too little text to predict a token of. Give a few paragraphs or more", path);
  return windows;
}

}  // namespace strop
