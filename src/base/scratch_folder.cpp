#include "base/scratch_folder.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace strop {

ScratchFolder::ScratchFolder(const std::filesystem::path& parent, const char* option) {
  std::string name = parent / "strop-bench-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    fail("{}: cannot make a folder in it: {}. Choose another with {}", parent.string(), std::strerror(errno), option);
  }
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace strop
