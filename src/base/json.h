#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// A value in a parsed document. Reading it as the wrong type is an Error that names the file and the key.
/// A missing key reads as null. This header also spares its users the seconds that nlohmann's takes to compile.
class Json {
 public:
  static constexpr int kMaxDepth = 128;

  Json();
  /// `source` names the text in errors. A UTF-8 byte-order mark is skipped.
  static Json parse(std::string_view text, const std::string& source);
  static Json read(const std::filesystem::path& path);

  bool is_null() const;
  bool is_bool() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  bool boolean() const;
  std::int64_t integer() const;
  /// An integer within [low, high].
  int integer(int low, int high) const;
  double number() const;
  const std::string& string() const;

  // These give the fallback for null.
  bool boolean_or(bool fallback) const { return is_null() ? fallback : boolean(); }
  int integer_or(int fallback, int low, int high) const { return is_null() ? fallback : integer(low, high); }
  double number_or(double fallback) const { return is_null() ? fallback : number(); }
  std::string string_or(std::string_view fallback) const { return is_null() ? std::string(fallback) : string(); }

  /// Tells a key that is set to null from a missing one.
  bool contains(std::string_view key) const;
  /// A member of an object. Every member of null is null.
  Json operator[](std::string_view key) const;
  /// The length of an array.
  std::size_t size() const;
  Json at(std::size_t index) const;
  std::vector<Json> elements() const;
  void for_each_member(const std::function<void(const std::string& key, const Json& value)>& visit) const;

  /// Throws "<source>: <key path> <problem>".
  [[noreturn]] void reject(std::string_view problem) const;
  /// Compact JSON text.
  std::string dump() const;

 private:
  struct Document;
  Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path);
  void expect(bool holds, std::string_view what) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace strop
