#include "tokenizer/text_sample.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "text/text_file.h"
#include "text/utf8.h"

namespace strop {
namespace {

// An empty document takes memory too.
constexpr std::size_t kDocumentOverhead = sizeof(std::string);

// At least `size` bytes if there are as many, and whole characters.
std::string_view leading_characters(std::string_view text, std::size_t size) {
  while (size < text.size() && is_continuation_byte(text[size])) ++size;
  return text.substr(0, size);
}

// Keeps every nth stretch of a file, and doubles n whenever that is too much. So it need not know the file's size.
class StretchSampler {
 public:
  explicit StretchSampler(std::size_t bytes) : most_stretches_(std::max<std::size_t>(bytes / kStretchBytes, 2)) {}

  void add(std::string_view text, bool ends_document) {
    do {
      const std::string_view piece = leading_characters(text, kStretchBytes - offset_ % kStretchBytes);
      text.remove_prefix(piece.size());
      keep(piece, ends_document && text.empty());
    } while (!text.empty());
  }

  std::vector<std::string> documents() && {
    std::vector<std::string> result;
    bool continues = false;
    for (Excerpt& excerpt : kept_) {
      if (!continues) result.emplace_back();
      result.back() += std::exchange(excerpt.text, {});
      continues = stride_ == 1 && !excerpt.ends_document;
    }
    return result;
  }

 private:
  static constexpr std::size_t kStretchBytes = 1U << 16;

  // What one stretch has of one document.
  struct Excerpt {
    std::uint64_t stretch;
    std::string text;
    bool ends_document = false;
  };

  void keep(std::string_view piece, bool ends_document) {
    const std::uint64_t stretch = offset_ / kStretchBytes;
    offset_ += piece.size() + (ends_document ? kDocumentOverhead : 0);
    if (stretch >= stride_ * most_stretches_) {
      stride_ *= 2;
      std::erase_if(kept_, [&](const Excerpt& excerpt) { return excerpt.stretch % stride_ != 0; });
    }
    if (stretch % stride_ != 0) return;
    if (kept_.empty() || kept_.back().ends_document || kept_.back().stretch != stretch) kept_.push_back({stretch});
    kept_.back().text += piece;
    kept_.back().ends_document = ends_document;
  }

  std::size_t most_stretches_;
  std::uint64_t stride_ = 1;
  std::uint64_t offset_ = 0;
  std::vector<Excerpt> kept_;
};

}  // namespace

std::vector<std::string> read_opening(const std::string& path, std::size_t bytes) {
  std::vector<std::string> documents;
  bool continues = false;
  std::size_t held = 0;
  visit_documents(path, [&](std::string_view part, bool ends_document) {
    if (!std::exchange(continues, !ends_document)) documents.emplace_back();
    const std::string_view kept = leading_characters(part, bytes - held);
    documents.back() += kept;
    held += kept.size() + (ends_document ? kDocumentOverhead : 0);
    return held < bytes;
  });
  return documents;
}

std::vector<std::string> read_sample(const std::string& path, std::size_t bytes, const Poll& poll) {
  StretchSampler sampler(bytes);
  visit_documents(path, [&](std::string_view part, bool ends_document) {
    if (poll) poll();
    sampler.add(part, ends_document);
    return true;
  });
  return std::move(sampler).documents();
}

std::vector<TokenId> first_tokens(const Tokenizer& tokenizer, std::string_view text, std::size_t wanted) {
  constexpr std::size_t kMargin = 64;  // a cut may change the tokens just before it
  for (std::size_t size = 8 * (wanted + kMargin);; size *= 4) {
    const std::string_view opening = leading_characters(text, size);
    std::vector<TokenId> ids = tokenizer.encode(opening, false);
    if (opening.size() == text.size() || ids.size() >= wanted + kMargin) return ids;
  }
}

}  // namespace strop
