#pragma once

#include <filesystem>

namespace strop {

/// Throws Error unless lens_page() may write there: for a caller that has a model to load first.
void require_lens_output(const std::filesystem::path& output);

}  // namespace strop
