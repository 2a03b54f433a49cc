#include "translate/markdown_events.h"

#include <functional>

#include "translate/document_readers.h"

namespace strop::documents {
namespace {

// YAML or TOML, which site generators read before the Markdown.
std::size_t front_matter_size(std::string_view source) {
  static const Pattern front_matter =
      fixed_pattern(R"(\A(---|\+\+\+)[ \t]*\n(?=[^\n]*[:=]|[#\[])(?m:.*?)\n(?:\1|\.\.\.)[ \t]*(?:\n|\z))");
  std::size_t size = 0;
  front_matter(source, [&](std::size_t /*begin*/, std::size_t end) { size = end; });
  return size;
}

struct MarkdownParse {
  std::string_view source;
  std::vector<MarkdownEvent> events;
};

std::string_view link_target(const MD_SPAN_A_DETAIL& link, std::string_view source) {
  const std::string_view target(link.href.text, link.href.size);
  // One with escapes is a copy, which the parser frees at once.
  return lies_within(target, source) ? target : std::string_view();
}

}  // namespace

bool lies_within(std::string_view part, std::string_view whole) {
  const std::less_equal<> precedes;
  return precedes(whole.data(), part.data()) && precedes(part.data() + part.size(), whole.data() + whole.size());
}

std::vector<MarkdownEvent> parse_markdown(std::string_view source) {
  using enum MarkdownEvent::Kind;
  static constexpr auto add = [](void* state, MarkdownEvent event) {
    try {
      static_cast<MarkdownParse*>(state)->events.push_back(event);
    } catch (const std::bad_alloc&) {
      return -1;
    }
    return 0;
  };
  MD_PARSER parser{};
  parser.flags = MD_FLAG_TABLES | MD_FLAG_STRIKETHROUGH | MD_FLAG_TASKLISTS;
  parser.enter_block = [](MD_BLOCKTYPE type, void*, void* state) { return add(state, {kEnterBlock, type}); };
  parser.leave_block = [](MD_BLOCKTYPE type, void*, void* state) { return add(state, {kLeaveBlock, type}); };
  parser.enter_span = [](MD_SPANTYPE type, void* detail, void* state) {
    if (type != MD_SPAN_A) return add(state, {kEnterSpan, type});
    const std::string_view whole = static_cast<MarkdownParse*>(state)->source;
    return add(state, {kEnterSpan, type, link_target(*static_cast<MD_SPAN_A_DETAIL*>(detail), whole)});
  };
  parser.leave_span = [](MD_SPANTYPE type, void*, void* state) { return add(state, {kLeaveSpan, type}); };
  parser.text = [](MD_TEXTTYPE type, const MD_CHAR* text, MD_SIZE size, void* state) {
    return add(state, {kText, type, {text, size}});
  };
  source.remove_prefix(front_matter_size(source));
  MarkdownParse parse{.source = source};
  if (md_parse(source.data(), static_cast<MD_SIZE>(source.size()), &parser, &parse) != 0) throw std::bad_alloc();
  return std::move(parse.events);
}

}  // namespace strop::documents
