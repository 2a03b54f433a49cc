#include "tokenizer/tokenizer_file.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/mapped_file.h"

namespace strop {
namespace {

constexpr std::size_t kMaxFileSize = std::size_t{1} << 30;
constexpr std::uint64_t kMaxId = (1 << 24) - 1;

// `tokenizers` reads a decimal as its digits divided by a power of ten, which can be one bit off the nearest double.
// That bit decides between segmentations of equal score, such as "aa a" and "a aa".
double score_as_tokenizers_reads_it(std::string_view text, double nearest) {
  const std::size_t exponent_mark = std::min(text.find_first_of("eE"), text.size());
  int exponent = 0;
  if (exponent_mark < text.size()) {
    const std::string_view written = text.substr(exponent_mark + (text[exponent_mark + 1] == '+' ? 2 : 1));
    if (written.size() > 4) return nearest;
    std::from_chars(written.data(), written.data() + written.size(), exponent);
  }
  std::uint64_t digits = 0;
  bool in_fraction = false;
  for (const char c : text.substr(0, exponent_mark)) {
    if (c == '-') continue;
    if (c < '0' || c > '9') {
      in_fraction = true;
    } else if (digits <= (UINT64_MAX - (c - '0')) / 10) {
      digits = digits * 10 + (c - '0');
      exponent -= in_fraction;
    } else if (in_fraction) {
      break;
    } else {
      return nearest;
    }
  }
  constexpr int kLargestExactPower = 22;
  if (std::abs(exponent) > kLargestExactPower) return nearest;
  const double scale = std::pow(10.0, std::abs(exponent));
  const auto value = static_cast<double>(digits);
  return std::copysign(exponent < 0 ? value / scale : value * scale, nearest);
}

// Receives the parser's events. It collects the two long lists, and writes everything else out as JSON again.
class Reader {
 public:
  explicit Reader(std::string source) : source_(std::move(source)) {}

  TokenizerFile finish() && {
    return {Json::parse(rest_, source_), Vocabulary(std::move(spellings_), std::move(ids_)), std::move(scores_),
            std::move(merges_)};
  }

  bool null() { return copy_value("null"); }
  bool boolean(bool value) { return copy_value(value ? "true" : "false"); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool number_integer(std::int64_t value) {
    return expects_score() ? add_score(static_cast<double>(value)) : copy_value(std::to_string(value));
  }
  bool number_unsigned(std::uint64_t value) {
    if (expects_score()) return add_score(static_cast<double>(value));
    if (list_ != List::kIds || value > kMaxId) return copy_value(std::to_string(value));
    ids_.push_back(static_cast<TokenId>(value));
    return true;
  }
  bool number_float(double value, const std::string& text) {
    return expects_score() ? add_score(score_as_tokenizers_reads_it(text, value))
                           : copy_value(nlohmann::json(value).dump());
  }

  bool string(const std::string& value) {
    if (list_ == List::kMerges && in_pair()) {
      merges_.push_back(value);
      ++pair_size_;
    } else if (list_ == List::kMerges) {
      add_spaced_merge(value);
    } else if (list_ == List::kScores && in_pair() && pair_size_++ == 0) {
      spellings_.push_back(value);
    } else {
      copy_value(nlohmann::json(value).dump());
    }
    return true;
  }

  bool key(const std::string& name) {
    if (list_ == List::kIds) {
      spellings_.push_back(name);
      return true;
    }
    if (depth_ == 1) section_ = name;
    key_ = name;
    copy_value(nlohmann::json(name).dump());
    rest_ += ':';
    return true;
  }

  bool start_object(std::size_t) { return open('{'); }
  bool start_array(std::size_t) { return open('['); }
  bool end_object() { return close('}'); }
  bool end_array() { return close(']'); }
  static bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception&) { return false; }

 private:
  enum class List { kNone, kIds, kScores, kMerges };
  static constexpr int kListDepth = 3;

  bool in_pair() const { return depth_ > kListDepth; }
  bool expects_score() const { return list_ == List::kScores && in_pair() && pair_size_ == 1; }

  bool add_score(double score) {
    ids_.push_back(static_cast<TokenId>(scores_.size()));
    scores_.push_back(score);
    ++pair_size_;
    return true;
  }

  void add_spaced_merge(std::string_view merge) {
    if (merge.starts_with("#version")) return;
    const std::size_t space = merge.find(' ');
    if (space == std::string_view::npos || space != merge.rfind(' ')) reject_entry();
    merges_.push_back(merge.substr(0, space));
    merges_.push_back(merge.substr(space + 1));
    ++entries_;
  }

  bool copy_value(std::string_view json) {
    if (list_ != List::kNone) reject_entry();
    if (!rest_.empty() && rest_.back() != '{' && rest_.back() != '[' && rest_.back() != ':') rest_ += ',';
    rest_ += json;
    return true;
  }

  bool open(char bracket) {
    ++depth_;
    if (list_ != List::kNone) {
      if (list_ == List::kIds || bracket != '[' || depth_ > kListDepth + 1) reject_entry();
      pair_size_ = 0;
      return true;
    }
    const bool is_member_of_model = depth_ == kListDepth && section_ == "model" && rest_.ends_with(':');
    copy_value({&bracket, 1});
    if (!is_member_of_model) return true;
    if (key_ == "vocab") list_ = bracket == '{' ? List::kIds : List::kScores;
    if (key_ == "merges" && bracket == '[') list_ = List::kMerges;
    if ((key_ == "vocab" && !ids_.empty()) || (key_ == "merges" && merges_.size() > 0)) {
      fail("{}: model.{} appears twice. Repair the file or download it again", source_, key_);
    }
    entries_ = 0;
    return true;
  }

  bool close(char bracket) {
    if (list_ != List::kNone && in_pair()) {
      if (pair_size_ != 2) reject_entry();
      ++entries_;
    } else {
      list_ = List::kNone;
      rest_ += bracket;
    }
    --depth_;
    return true;
  }

  [[noreturn]] void reject_entry() const {
    constexpr std::string_view kRemedy = "Repair the file or download it again";
    if (list_ == List::kIds) {
      fail("{}: model.vocab must give {:.80} an id from 0 to {}. {}", source_,
           nlohmann::json(spellings_[spellings_.size() - 1]).dump(), kMaxId, kRemedy);
    }
    if (list_ == List::kScores) fail("{}: model.vocab[{}] must be [token, score]. {}", source_, entries_, kRemedy);
    fail(R"({}: model.merges[{}] must be "a b" or ["a", "b"]. {})", source_, entries_, kRemedy);
  }

  std::string source_;
  std::string rest_;
  StringList spellings_;
  std::vector<TokenId> ids_;
  std::vector<double> scores_;
  StringList merges_;

  int depth_ = 0;
  std::string section_;
  std::string key_;
  List list_ = List::kNone;
  std::size_t entries_ = 0;
  std::size_t pair_size_ = 0;
};

}  // namespace

TokenizerFile read_tokenizer_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view text = file.text();
  if (text.size() > kMaxFileSize)
    fail("{}: at {} bytes this is too large for a tokenizer; the limit is {} GiB", path.string(), text.size(),
         kMaxFileSize >> 30);
  Reader reader(path.string());
  if (!nlohmann::json::sax_parse(text, &reader)) {
    Json::parse(text, path.string());  // It fails likewise, and explains.
    fail("{}: not valid JSON. Repair the file or download it again", path.string());
  }
  return std::move(reader).finish();
}

}  // namespace strop
