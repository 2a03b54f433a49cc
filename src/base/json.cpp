#include "base/json.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/mapped_file.h"

namespace strop {
namespace {

constexpr std::size_t kMaxJsonBytes = std::size_t{1} << 28;

// Each value has a copy of its path, so a long key would cost its length again for every value under it.
std::string path_to(std::string_view parent, std::string_view separator, std::string_view step) {
  constexpr std::size_t kLongestPath = 400;
  if (parent.size() > kLongestPath) return std::string(parent);
  return fmt::format("{}{}{:.200}", parent, parent.empty() ? "" : separator, step);
}

const nlohmann::json& null_value() {
  static const nlohmann::json null;
  return null;
}

// Printing and comparing recurse, so depth is bounded before a document is built.
bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > Json::kMaxDepth) return true;
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
  }
  return false;
}

// Python writes Infinity, -Infinity and NaN, which are not JSON. transformers 5 writes these objects in their place.
constexpr std::string_view kFloatTag = "__float__";

std::string with_tagged_floats(std::string_view text) {
  std::string tagged;
  std::size_t copied = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (quoted && text[i] == '\\') ++i;
    if (quoted) continue;
    for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
      if (!text.substr(i).starts_with(word)) continue;
      tagged.append(text.substr(copied, i - copied)).append(nlohmann::json{{kFloatTag, word}}.dump());
      copied = i + word.size();
      i = copied - 1;
      break;
    }
  }
  return tagged.append(text.substr(copied));
}

// The library's message starts with an id and ends with raw input, which may be neither short nor UTF-8.
std::string_view cause_of(const nlohmann::json::exception& error) {
  std::string_view message = error.what();
  message.remove_prefix(message.find("] ") + 2);
  return message.substr(0, std::min<std::size_t>(message.find("; last read"), 200));
}

}  // namespace

struct Json::Document {
  std::string source;
  nlohmann::json root;
};

Json::Json() : value_(&null_value()) {}

Json::Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path)
    : document_(std::move(document)), value_(value), path_(std::move(path)) {}

Json Json::parse(std::string_view text, const std::string& source) {
  if (text.size() > kMaxJsonBytes) fail("{}: JSON of more than {} MiB is refused", source, kMaxJsonBytes >> 20);
  if (nests_too_deeply(text)) fail("{}: JSON nested deeper than {} levels is refused", source, kMaxDepth);
  if (text.starts_with("version https://git-lfs")) {
    fail("{}: this is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder", source);
  }
  try {
    auto document = std::make_shared<Document>(Document{source, nlohmann::json::parse(text)});
    return {document, &document->root, ""};
  } catch (const nlohmann::json::exception& error) {
    fail("{}: not valid JSON ({}). Repair the file or download it again", source, cause_of(error));
  }
}

Json Json::read(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view text = file.text();
  const bool may_need_tags = text.size() <= kMaxJsonBytes && (text.find("Infinity") != std::string_view::npos ||
                                                              text.find("NaN") != std::string_view::npos);
  return may_need_tags ? parse(with_tagged_floats(text), path.string()) : parse(text, path.string());
}

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_bool() const { return value_->is_boolean(); }
bool Json::is_number() const { return value_->is_number(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_array() const { return value_->is_array(); }
bool Json::is_object() const { return value_->is_object(); }

bool Json::boolean() const {
  expect(is_bool(), "true or false");
  return value_->get<bool>();
}

std::int64_t Json::integer() const {
  expect(value_->is_number_integer(), "an integer");
  expect(!value_->is_number_unsigned() || value_->get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max(),
         "below 2^63");
  return value_->get<std::int64_t>();
}

int Json::integer(int low, int high) const {
  const std::int64_t value = integer();
  if (value < low || value > high) reject(fmt::format("must be from {} to {}, found {}", low, high, value));
  return static_cast<int>(value);
}

double Json::number() const {
  expect(is_number(), "a number");
  return value_->get<double>();
}

const std::string& Json::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

bool Json::contains(std::string_view key) const { return value_->contains(key); }

Json Json::operator[](std::string_view key) const {
  expect(is_object() || is_null(), "an object");
  const auto member = value_->find(key);
  return {document_, member == value_->end() ? &null_value() : &*member, path_to(path_, ".", key)};
}

std::size_t Json::size() const {
  expect(is_array(), "a list");
  return value_->size();
}

Json Json::at(std::size_t index) const {
  if (index >= size()) reject(fmt::format("must have at least {} entries, found {}", index + 1, size()));
  return {document_, &(*value_)[index], path_to(path_, "", fmt::format("[{}]", index))};
}

std::vector<Json> Json::elements() const {
  std::vector<Json> result;
  result.reserve(size());
  for (std::size_t i = 0; i < size(); ++i) result.push_back(at(i));
  return result;
}

void Json::for_each_member(const std::function<void(const std::string&, const Json&)>& visit) const {
  expect(is_object(), "an object");
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    visit(member.key(), {document_, &*member, path_to(path_, ".", member.key())});
  }
}

void Json::reject(std::string_view problem) const {
  fail("{}: {} {}", document_ ? document_->source : "JSON", path_.empty() ? "the top level" : path_, problem);
}

std::string Json::dump() const { return value_->dump(); }

void Json::expect(bool holds, std::string_view what) const {
  if (holds) return;
  if (is_null()) reject(fmt::format("is missing; it must be {}", what));
  if (contains(kFloatTag)) reject(fmt::format("must be {}, found {:.20}", what, (*this)[kFloatTag].string()));
  const bool quotable = value_->is_primitive() && dump().size() <= 60;
  reject(fmt::format("must be {}, found {}", what, quotable ? dump() : fmt::format("a JSON {}", value_->type_name())));
}

}  // namespace strop
