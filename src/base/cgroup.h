#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace strop {

/// The folders of this process's control groups and of all above them, in version 2 and in version 1's `controller`.
/// `root` holds proc/ and sys/. Systems other than Linux have none.
std::vector<std::filesystem::path> control_groups(const std::filesystem::path& root, const std::string& controller);

}  // namespace strop
