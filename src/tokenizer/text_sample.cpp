#include "tokenizer/text_sample.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/arithmetic.h"
#include "text/document_reader.h"
#include "text/utf8.h"

namespace strop {
namespace {

// An empty document takes memory too.
constexpr std::size_t kDocumentOverhead = sizeof(std::string);

std::span<const TokenId> leading_ids(std::span<const TokenId> ids, std::size_t bytes) {
  return ids.first(std::min(ids.size(), ceil_div(bytes, sizeof(TokenId))));
}

void extend(Document& document, std::string_view text, std::span<const TokenId> ids) {
  document.text += text;
  document.ids.insert(document.ids.end(), ids.begin(), ids.end());
}

// Keeps every nth stretch of a file, and doubles n whenever that is too much. So it need not know the file's size.
class StretchSampler {
 public:
  explicit StretchSampler(std::size_t bytes) : most_stretches_(std::max<std::size_t>(bytes / kStretchBytes, 2)) {}

  void add(const Document& part) {
    std::string_view text = part.text;
    std::span<const TokenId> ids = part.ids;
    do {
      const std::size_t room = kStretchBytes - offset_ % kStretchBytes;
      const std::string_view piece = leading_characters(text, room);
      const auto some_ids = leading_ids(ids, room);
      text.remove_prefix(piece.size());
      ids = ids.subspan(some_ids.size());
      keep(piece, some_ids, !part.continues && text.empty() && ids.empty());
    } while (!text.empty() || !ids.empty());
  }

  std::vector<Document> documents() && {
    std::vector<Document> result;
    bool continues = false;
    for (Excerpt& excerpt : kept_) {
      if (!continues) result.emplace_back();
      const Document part = std::move(excerpt.part);
      extend(result.back(), part.text, part.ids);
      continues = stride_ == 1 && part.continues;
    }
    return result;
  }

 private:
  static constexpr std::size_t kStretchBytes = 1U << 16;

  // What one stretch has of one document.
  struct Excerpt {
    std::uint64_t stretch;
    Document part;
  };

  void keep(std::string_view piece, std::span<const TokenId> ids, bool ends_document) {
    const std::uint64_t stretch = offset_ / kStretchBytes;
    offset_ += piece.size() + ids.size_bytes() + (ends_document ? kDocumentOverhead : 0);
    if (stretch >= stride_ * most_stretches_) {
      stride_ *= 2;
      std::erase_if(kept_, [&](const Excerpt& excerpt) { return excerpt.stretch % stride_ != 0; });
    }
    if (stretch % stride_ != 0) return;
    if (kept_.empty() || !kept_.back().part.continues || kept_.back().stretch != stretch) kept_.push_back({stretch});
    extend(kept_.back().part, piece, ids);
    kept_.back().part.continues = !ends_document;
  }

  std::size_t most_stretches_;
  std::uint64_t stride_ = 1;
  std::uint64_t offset_ = 0;
  std::vector<Excerpt> kept_;
};

}  // namespace

std::string_view leading_characters(std::string_view text, std::size_t size) {
  while (size < text.size() && is_continuation_byte(text[size])) ++size;
  return text.substr(0, size);
}

std::vector<Document> read_opening(const std::string& path, const TextForm& form, std::size_t bytes) {
  DocumentReader reader(path, form, Prose::kWhole);
  std::vector<Document> documents;
  bool continues = false;
  std::size_t held = 0;
  for (Document part; held < bytes && reader.next(part);) {
    if (!std::exchange(continues, part.continues)) documents.emplace_back();
    const std::string_view text = leading_characters(part.text, bytes - held);
    const auto ids = leading_ids(part.ids, bytes - held);
    extend(documents.back(), text, ids);
    held += text.size() + ids.size_bytes() + (continues ? 0 : kDocumentOverhead);
  }
  return documents;
}

std::vector<Document> read_sample(const std::string& path, const TextForm& form, std::size_t bytes, const Poll& poll) {
  StretchSampler sampler(bytes);
  DocumentReader reader(path, form, Prose::kWhole);
  for (Document part; reader.next(part);) {
    if (poll) poll();
    sampler.add(part);
  }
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
