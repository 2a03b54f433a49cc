#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "strop/model.h"

namespace strop {

struct LensOptions {
  std::string title;             ///< empty: the model's architecture
  std::filesystem::path output;  ///< if given, the page is written there too. It replaces only an earlier page
};

/// One self-contained HTML page with the logit lens by layer and token, and each head's attention. A model that only
/// embeds gets the attention alone. Throws Error for an encoder-decoder model, and for more tokens than a page holds.
std::string lens_page(const Model& model, std::span<const TokenId> ids, const LensOptions& options = {},
                      const Poll& poll = {});

}  // namespace strop
