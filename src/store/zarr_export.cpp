#include "store/zarr_export.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/platform.h"

namespace strop::store {
namespace {

// With -c, Python would import from the working folder first.
constexpr const char* kZarrLauncher = R"(import sys
sys.path = [entry for entry in sys.path if entry]
try:
    from strop._store_zarr import main
except ImportError:
    sys.exit(f"strop: zarr export needs the Python package in {sys.executable}. Install it with the extra [zarr]")
main(*sys.argv[1:])
)";

}  // namespace

void hand_over_to_zarr_export(const Reader& reader, const std::filesystem::path& output, const ExportOptions& options,
                              bool zstd, bool json) {
  const std::filesystem::path beside = platform::executable_path().parent_path() / "python3";
  std::vector<std::string> words{
      beside.is_absolute() && ::access(beside.c_str(), X_OK) == 0 ? beside.string() : "python3",
      "-c",
      kZarrLauncher,
      reader.folder().string(),
      output.string(),
      zstd ? "zarr-zstd" : "zarr",
      options.dtype ? dtype_name(*options.dtype) : "",
      options.seed ? std::to_string(*options.seed) : "",
      json ? "json" : "text"};
  words.insert(words.end(), options.taps.begin(), options.taps.end());
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  ::execvp(arguments[0], arguments.data());
  fail("zarr export needs Python, and {} cannot be started: {}", words[0], std::strerror(errno));
}

}  // namespace strop::store
