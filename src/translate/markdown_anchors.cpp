#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "translate/characters.h"
#include "translate/document_readers.h"
#include "translate/markdown_events.h"

namespace strop::documents {
namespace {

std::string in_small_letters(std::string_view text) {
  std::string result;
  for (std::size_t position = 0; position < text.size();) {
    const auto code = static_cast<utf8proc_int32_t>(next_char(text, position));
    append_utf8(result, static_cast<char32_t>(utf8proc_tolower(code)));
  }
  return result;
}

// As GitHub makes it.
std::string anchor_for(std::string_view heading) {
  std::string anchor;
  for (std::size_t position = 0; position < heading.size();) {
    const char32_t code = next_char(heading, position);
    const utf8proc_category_t category = category_of(code);
    if (code == ' ' || code == '-') anchor += '-';
    if ((category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC)
      append_utf8(anchor, code);
  }
  return in_small_letters(anchor);
}

std::string percent_spelling(std::string_view anchor) {
  std::string spelled;
  for (const char c : anchor) {
    const auto byte = static_cast<unsigned char>(c);
    spelled += byte < 0x80 ? std::string(1, c) : fmt::format("%{:02x}", byte);
  }
  return spelled;
}

// One for each heading. A repeated one gets a number.
std::vector<std::string> heading_anchors(std::span<const MarkdownEvent> events) {
  using enum MarkdownEvent::Kind;
  std::vector<std::string> anchors;
  std::map<std::string, int> repeats;
  std::string words;
  int open_images = 0;
  for (const MarkdownEvent& event : events) {
    if (event.kind == kEnterBlock) words.clear();
    if (event.kind == kEnterSpan && event.type == MD_SPAN_IMG) ++open_images;
    if (event.kind == kLeaveSpan && event.type == MD_SPAN_IMG) --open_images;
    if (event.kind == kText && event.type != MD_TEXT_HTML && open_images == 0)
      words += event.type == MD_TEXT_ENTITY ? decode_entity(event.text) : std::string(event.text);
    if (event.kind != kLeaveBlock || event.type != MD_BLOCK_H) continue;
    const std::string plain = anchor_for(words);
    std::string anchor = plain;
    while (!repeats.try_emplace(anchor, 0).second) anchor = fmt::format("{}-{}", plain, ++repeats[plain]);
    anchors.push_back(std::move(anchor));
  }
  return anchors;
}

// What follows the # in each link to the document itself, by its offset. Several links may share a definition.
std::map<std::size_t, std::string_view> own_links(std::string_view source, std::span<const MarkdownEvent> events) {
  static const Pattern href = fixed_pattern(R"((?i)(?<![\w-])href\s*=\s*["']?#\K[^\s"'<>]+)");
  std::map<std::size_t, std::string_view> links;
  const auto add = [&](std::string_view name) { links[name.data() - source.data()] = name; };
  for (const MarkdownEvent& event : events) {
    if (!lies_within(event.text, source)) continue;
    if (event.kind == MarkdownEvent::Kind::kEnterSpan && event.text.starts_with('#')) add(event.text.substr(1));
    if (event.kind == MarkdownEvent::Kind::kText && event.type == MD_TEXT_HTML)
      href(event.text, [&](std::size_t begin, std::size_t end) { add(event.text.substr(begin, end - begin)); });
  }
  return links;
}

// The anchors that the author has set, which translating does not move.
std::set<std::string> written_anchors(std::string_view source) {
  static const Pattern id = fixed_pattern(R"((?i)(?:\{#|<[a-z][^<>]{0,999}?\s(?:id|name)\s*=\s*["']?)\K[^\s"'<>{}]+)");
  std::set<std::string> anchors;
  id(source,
     [&](std::size_t begin, std::size_t end) { anchors.insert(in_small_letters(source.substr(begin, end - begin))); });
  return anchors;
}

}  // namespace

std::string with_links_to_new_headings(std::string_view source, std::string_view translation) {
  const std::vector<MarkdownEvent> events = parse_markdown(translation);
  const std::map<std::size_t, std::string_view> links = own_links(translation, events);
  if (links.empty()) return std::string(translation);
  const std::vector<std::string> before = heading_anchors(parse_markdown(source));
  const std::vector<std::string> after = heading_anchors(events);
  const std::set<std::string> written = written_anchors(source);
  std::map<std::string, std::string_view> moved;
  for (std::size_t i = 0; i < std::min(before.size(), after.size()); ++i) {
    if (before[i] == after[i] || before[i].empty() || after[i].empty() || written.contains(before[i])) continue;
    moved[before[i]] = moved[percent_spelling(before[i])] = after[i];
  }
  std::string result;
  std::size_t done = 0;
  for (const auto& [begin, name] : links) {
    const auto found = moved.find(in_small_letters(name));
    if (found == moved.end() || begin < done) continue;
    result.append(translation, done, begin - done) += found->second;
    done = begin + name.size();
  }
  return result.append(translation, done);
}

}  // namespace strop::documents
