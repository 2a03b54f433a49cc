#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "strop/poll.h"
#include "strop/tokenizer.h"
#include "text/document.h"

// For work that needs only some of a text, however large that is.
namespace strop {

/// At least `size` bytes if there are as many, and whole characters.
std::string_view leading_characters(std::string_view text, std::size_t size);

/// What read_documents gives, but it stops reading at about `bytes`.
std::vector<Document> read_opening(const std::string& path, const TextForm& form, std::size_t bytes);

/// What read_documents gives, if that is within about `bytes`. Otherwise evenly spaced stretches of it, which come to
/// between half of `bytes` and all.
std::vector<Document> read_sample(const std::string& path, const TextForm& form, std::size_t bytes,
                                  const Poll& poll = {});

/// The text's first tokens, without special ones: all of them, or else more than `wanted`. Only the first `wanted` are
/// sure to be the whole text's.
std::vector<TokenId> first_tokens(const Tokenizer& tokenizer, std::string_view text, std::size_t wanted);

}  // namespace strop
