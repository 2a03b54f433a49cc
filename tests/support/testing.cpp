#include "support/testing.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace strop {

std::filesystem::path test_data(std::string_view name) {
  // For tests that were built on another machine.
  const char* moved = std::getenv("STROP_TEST_DATA");
  return std::filesystem::path(moved == nullptr ? STROP_TEST_DATA : moved) / name;
}

testing::AssertionResult fails_with(const std::function<void()>& action,
                                    std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const Error& error) {
    for (const std::string_view part : parts) {
      if (std::string_view(error.what()).find(part) == std::string_view::npos) {
        return testing::AssertionFailure() << '"' << error.what() << "\" lacks \"" << part << '"';
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "no error was thrown";
}

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "strop-test-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) fail("cannot create {}", pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempFolder::write(std::string_view name, std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

}  // namespace strop
