#include "formats/other_formats.h"

#include <initializer_list>

#include "base/error.h"

namespace strop {
namespace {

constexpr std::string_view kResave =
    "Strop never unpickles, because a pickle can run code. If you trust it, load it in transformers, write the model "
    "and its tokenizer with save_pretrained(), and give that folder";

}  // namespace

void refuse_other_format(std::string_view content, const std::string& file) {
  // As a header length, each signature below is over the limit, or is followed by something that is not JSON.
  if (content.size() > 8 && content[7] == '\0' && content[8] == '{') return;
  if (content.starts_with("version https://git-lfs")) {
    fail("{}: this is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder", file);
  }
  if (content.starts_with("GGUF"))
    fail("{}: this is a GGUF file, not safetensors. Give the file itself as the model", file);
  if (content.starts_with("PK\x03\x04") || content.starts_with("\x80\x02\x8A\x0A")) {
    fail("{}: this is a PyTorch pickle or a zip archive, not safetensors. {}", file, kResave);
  }
  if (content.starts_with("<!DOCTYPE") || content.starts_with("<!doctype") || content.starts_with("<html")) {
    fail("{}: this is an HTML page, not the file itself. Download the file again with `hf download`", file);
  }
}

void refuse_other_weights(const std::vector<std::string>& names, const std::string& where) {
  const auto first_ending = [&](std::initializer_list<std::string_view> endings) {
    for (const std::string_view ending : endings) {
      for (const std::string& name : names) {
        if (name.ends_with(ending)) return name;
      }
    }
    return std::string();
  };
  if (const auto name = first_ending({".incomplete", ".part", ".partial", ".crdownload", ".aria2"}); !name.empty()) {
    fail("{}: {} is half-downloaded. Finish the download, or start it again", where, name);
  }
  if (const auto name = first_ending({"pytorch_model.bin", "pytorch_model.bin.index.json", ".pth", ".pt", ".ckpt"});
      !name.empty()) {
    fail("{}: it has PyTorch weights ({}) and no model.safetensors. {}", where, name, kResave);
  }
}

}  // namespace strop
