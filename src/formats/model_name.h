#pragma once

#include <optional>
#include <string>

namespace strop {

/// A repository on the Hugging Face hub, as a user names it.
struct HubName {
  /// From "owner/name", "owner/name:Q4_K_M", or the address of a repository's page or file. Nothing for other text.
  static std::optional<HubName> parse(const std::string& text);

  std::string repository;
  std::string revision;  ///< a branch, a tag or a commit; empty for the main branch
  std::string gguf_tag;  ///< as choose_gguf takes it
};

/// Throws Error unless the text could name a branch, a tag or a commit.
void require_revision(const std::string& revision);

}  // namespace strop
