#include "capture/corpus.h"

#include <algorithm>

#include "base/error.h"
#include "capture/corpus_files.h"

namespace strop {
namespace {

bool is_parquet(const std::string& path) { return path.ends_with(".parquet"); }

}  // namespace

Corpus::Corpus(const CaptureOptions& options) : options_(options) {
  std::vector<std::string> inputs = options.more_inputs;
  if (!options.input.empty()) inputs.insert(inputs.begin(), options.input);
  if (options.documents && !inputs.empty()) fail("give a capture input files or a source of documents, not both");
  if (!options.documents && inputs.empty()) fail("no input is named");
  files_ = corpus_files(inputs);
  if (const auto file = std::ranges::find_if(files_, is_parquet); file != files_.end() && !options.open_parquet) {
    fail("{}: only the Python package reads Parquet. Call strop.capture there, or convert the file to JSON Lines",
         *file);
  }
}

void Corpus::open(const std::string& path) {
  reader_.reset();
  taken_ = 0;
  parquet_ = is_parquet(path) ? options_.open_parquet(path) : nullptr;
  if (parquet_) return;
  reader_.emplace(path, TextForm{.format = options_.format, .field = options_.field, .takes_chats = true},
                  Prose::kFilledLines);
}

bool Corpus::next_in_file(CaptureDocument& document) {
  if (parquet_) return parquet_(document);
  Document read;
  if (!reader_ || !reader_->next(read)) return false;
  document = {.text = std::move(read.text), .ids = std::move(read.ids), .chat_json = std::move(read.chat_json)};
  return true;
}

bool Corpus::next(CaptureDocument& document) {
  document = {};
  while (!(options_.documents ? options_.documents(document) : next_in_file(document))) {
    if (opened_ == files_.size()) return false;
    open(files_[opened_++]);
  }
  ++taken_;
  const bool given[] = {!document.text.empty(), !document.ids.empty(), !document.messages.empty(),
                        !document.chat_json.empty()};
  if (std::ranges::count(given, true) > 1) fail("{} has more than one of text, ids, messages and chat_json", place());
  return true;
}

std::string Corpus::place() const {
  if (reader_) return reader_->place();
  return parquet_ ? fmt::format("{}: row {}", files_[opened_ - 1], taken_ - 1) : fmt::format("document {}", taken_ - 1);
}

std::string Corpus::name() const {
  if (files_.size() != 1) return files_.empty() ? "the input" : fmt::format("{} input files", files_.size());
  return files_.front() == "-" ? "standard input" : files_.front();
}

}  // namespace strop
