#include <fmt/format.h>
#include <gumbo.h>
#include <strings.h>

#include <algorithm>
#include <ctime>
#include <memory_resource>

#include "base/error.h"
#include "text/languages.h"
#include "translate/characters.h"
#include "translate/document_readers.h"

namespace strop::documents {
namespace {

constexpr int kDeepestElement = 512;

// Gumbo's time and memory can grow with the square of a page's nesting, and it has no limits of its own. All its memory
// comes from here, so an exception can end a parse without a leak.
class HtmlTree {
 public:
  explicit HtmlTree(std::string_view html)
      : bytes_left_((std::size_t{1} << 24) + 256 * html.size()),
        deadline_(thread_seconds() + 2 + 2e-6 * static_cast<double>(html.size())) {
    GumboOptions options = kGumboDefaultOptions;
    options.allocator = [](void* self, std::size_t size) { return static_cast<HtmlTree*>(self)->allocate(size); };
    options.deallocator = [](void* /*self*/, void* /*memory*/) {};
    options.userdata = this;
    options.max_errors = 0;
    root_ = gumbo_parse_with_options(&options, html.data(), html.size())->root;
  }

  const GumboNode& root() const { return *root_; }

 private:
  static double thread_seconds() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
  }

  void* allocate(std::size_t size) {
    if (size > bytes_left_ || (++calls_ % 1024 == 0 && thread_seconds() > deadline_))
      fail("it has too many elements that are never closed. Close them");
    bytes_left_ -= size;
    return memory_.allocate(std::max<std::size_t>(size, 1), alignof(void*));
  }

  std::pmr::monotonic_buffer_resource memory_;
  std::size_t bytes_left_;
  double deadline_;
  std::size_t calls_ = 0;
  const GumboNode* root_ = nullptr;
};

std::span<const GumboNode* const> children_of(const GumboNode& node) {
  const GumboVector& children = node.v.element.children;
  return {reinterpret_cast<const GumboNode* const*>(children.data), children.length};
}

bool is_element(const GumboNode& node) { return node.type == GUMBO_NODE_ELEMENT || node.type == GUMBO_NODE_TEMPLATE; }

bool is_listed(std::string_view name, std::string_view list) {
  return !name.empty() && list.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

// A sentence runs through these.
constexpr std::string_view kInlineElements =
    " a abbr acronym b bdi bdo big cite code data del dfn em font i img input ins kbd mark math nobr q rb rp rt ruby s"
    " samp small span strike strong sub sup svg time tt u var wbr ";
constexpr std::string_view kUntranslatedElements =
    " code iframe kbd listing math noembed noframes plaintext pre rp rt samp script style svg textarea tt var xmp ";
constexpr std::string_view kEmptyElements = " img input wbr ";

std::string tag_name(std::string_view tag) {
  std::string name;
  for (const char c : tag.substr(std::min(tag.find_first_not_of("</"), tag.size()))) {
    if (c == '>' || c == '/' || static_cast<unsigned char>(c) <= ' ') break;
    name += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return name;
}

// The copy that Gumbo is shown. It aborts the process on SVG and MathML that are nested wrongly, so those get names
// that it does not know. Tags such as <path/> and XHTML's <title/>, which it would leave open, become comments.
std::string with_harmless_names(std::string_view html) {
  static const Pattern self_closing = fixed_pattern(R"((?i)<[a-z][\w:-]*+(?:\s[^<>]*)?/>(?![^<]*+</(?:script|style)))");
  static const Pattern foreign = fixed_pattern(R"((?i)</?\K(?:svg|math)(?=[\s/>]))");
  std::string copy(html);
  foreign(html, [&](std::size_t begin, std::size_t /*end*/) { copy[begin] = 'x'; });
  self_closing(html, [&](std::size_t begin, std::size_t end) {
    const std::string name = tag_name(html.substr(begin, end - begin));
    if (gumbo_tag_enum(name.c_str()) == GUMBO_TAG_UNKNOWN || is_listed(name, kUntranslatedElements) || name == "title")
      copy[begin + 1] = '?';
  });
  return copy;
}

std::string escape_to_ascii(std::string_view text, std::size_t position) {
  if (static_cast<unsigned char>(text[position]) < 0x80) return escape_html(text, position);
  return fmt::format("&#{};", static_cast<std::uint32_t>(next_char(text, position)));
}

constexpr Syntax kHtmlSyntax{.escape = escape_html};
constexpr Syntax kAsciiHtmlSyntax{.escape = escape_to_ascii};

class HtmlReader {
 public:
  HtmlReader(std::string_view source, std::size_t begin, std::size_t end)
      : source_(source), begin_(begin), html_(with_harmless_names(source.substr(begin, end - begin))) {}

  void read(std::vector<Passage>& passages) {
    parts_.push_back({Part::Kind::kBoundary, begin_, begin_});
    const HtmlTree tree(html_);
    visit_element(tree.root(), true, 0);
    // The parser moves some nodes, such as text that stands between a table's rows.
    std::ranges::stable_sort(parts_, {}, [](const Part& part) { return std::pair(part.begin, part.end); });
    add_passages(source_, parts_, names_other_encoding_ ? kAsciiHtmlSyntax : kHtmlSyntax, passages);
  }

  // The values of the attributes that name the page's language, by their offsets.
  std::map<std::size_t, std::string_view> find_declared_languages() {
    const HtmlTree tree(html_);
    visit_element(tree.root(), true, 0);
    return std::move(declared_languages_);
  }

 private:
  std::size_t offset_of(GumboStringPiece piece) const { return begin_ + (piece.data - html_.data()); }
  std::string_view original(GumboStringPiece piece) const {
    return piece.length == 0 ? std::string_view() : source_.substr(offset_of(piece), piece.length);
  }

  static std::string_view attribute(const GumboElement& element, const char* name) {
    const GumboAttribute* found = gumbo_get_attribute(&element.attributes, name);
    return found != nullptr ? found->value : "";
  }

  static bool is_translated(const GumboElement& element, std::string_view name, bool inherited) {
    const std::string_view choice = attribute(element, "translate");
    const std::vector<std::string_view> classes = split_at(attribute(element, "class"), " \t\n");
    if (strcasecmp(choice.data(), "no") == 0 || std::ranges::count(classes, "notranslate") > 0) return false;
    return !is_listed(name, kUntranslatedElements) && (inherited || strcasecmp(choice.data(), "yes") == 0);
  }

  // Links with no text between them are a menu, and not a sentence.
  static bool is_menu(const GumboNode& node) {
    return std::ranges::none_of(children_of(node),
                                [](const GumboNode* child) {
                                  return child->type == GUMBO_NODE_TEXT && holds_letter(child->v.text.text);
                                }) &&
           std::ranges::count_if(children_of(node), is_link) > 1;
  }
  static bool is_link(const GumboNode* node) { return is_element(*node) && node->v.element.tag == GUMBO_TAG_A; }

  void note_encoding(const GumboElement& meta) {
    static const Pattern other = fixed_pattern(R"((?i)charset\s*=[\s"']*+(?!utf-?8|utf-16|unicode)\w)");
    names_other_encoding_ = names_other_encoding_ || is_found(other, original(meta.original_tag));
  }

  // Within the page, another language marks a quotation, of which the model may have made anything.
  void note_language(const GumboElement& element) {
    const bool is_page = element.tag == GUMBO_TAG_HTML || element.tag == GUMBO_TAG_BODY;
    for (const char* name : {"lang", "xml:lang"}) {
      const GumboAttribute* found = gumbo_get_attribute(&element.attributes, name);
      if (found == nullptr || *found->value == '\0') continue;
      if (is_page) page_language_ = found->value;
      if (strcasecmp(found->value, page_language_.c_str()) != 0) continue;
      const std::string_view spelled = original(found->original_value);
      const std::string_view value = found->value;
      const std::size_t place = spelled.find(value);
      if (place != std::string_view::npos)
        declared_languages_[offset_of(found->original_value) + place] = spelled.substr(place, value.size());
    }
  }

  void add_boundary(GumboSourcePosition position) {
    const std::size_t offset = begin_ + std::min<std::size_t>(position.offset, html_.size());
    parts_.push_back({Part::Kind::kBoundary, offset, offset});
  }

  void add_tag(GumboStringPiece tag, bool is_word, int nesting) {
    if (tag.length == 0) return;
    const std::size_t begin = offset_of(tag);
    parts_.push_back({is_word ? Part::Kind::kWord : Part::Kind::kMarkup, begin, begin + tag.length, nesting});
  }

  void visit_element(const GumboNode& node, bool inherited, int depth, bool stands_alone = false) {
    const GumboElement& element = node.v.element;
    if (depth > kDeepestElement) {
      reject_line(source_, begin_ + element.start_pos.offset,
                  fmt::format("nests elements more than {} deep. Close some", kDeepestElement));
    }
    const std::string_view tag = original(element.original_tag);
    const std::string name = element.tag == GUMBO_TAG_UNKNOWN ? tag_name(tag) : gumbo_normalized_tagname(element.tag);
    if (element.tag == GUMBO_TAG_META) note_encoding(element);
    const bool translated = is_translated(element, name, inherited);
    if (translated) note_language(element);
    if (stands_alone || !is_listed(name, kInlineElements)) {
      add_boundary(element.start_pos);
      add_boundary(element.end_pos);
    } else if ((node.parse_flags & GUMBO_INSERTION_BY_PARSER) == 0) {
      const bool is_pair = element.original_end_tag.length > 0 && !is_listed(name, kEmptyElements);
      add_tag(element.original_tag, !translated, is_pair ? 1 : 0);
      if (is_pair) add_tag(element.original_end_tag, !translated, -1);
    }
    const bool has_menu = is_menu(node);
    for (const GumboNode* child : children_of(node)) {
      if (is_element(*child)) {
        visit_element(*child, translated, depth + 1, has_menu && is_link(child));
      } else if (child->type != GUMBO_NODE_COMMENT) {
        add_text(child->v.text.original_text, translated);
      }
    }
  }

  // A node's bytes include any tags that the parser passed over.
  void add_text(GumboStringPiece text, bool translated) {
    static const Pattern markup = fixed_pattern(
        R"(&#?[A-Za-z0-9]++;?|<!--(?m:.*?)(?:-->|\z)|</?[A-Za-z](?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^>])*+>?|<[/!?][^>]*+>?)");
    if (text.length == 0) return;
    const std::size_t begin = offset_of(text);
    if (!translated) return parts_.push_back({Part::Kind::kWord, begin, begin + text.length});
    const auto classify = [&](std::size_t first, std::size_t last) {
      if (source_[first] == '&') return Part{Part::Kind::kEntity, first, last};
      return Part{html_tag_part(source_, first, last).kind, first, last};
    };
    add_text_around(source_, begin, begin + text.length, markup, classify, parts_);
  }

  std::string_view source_;
  std::size_t begin_;
  std::string html_;
  std::vector<Part> parts_;
  std::string page_language_;
  std::map<std::size_t, std::string_view> declared_languages_;
  bool names_other_encoding_ = false;  ///< the output is UTF-8 all the same, so it must keep to ASCII
};

}  // namespace

std::string escape_html(std::string_view text, std::size_t position) {
  return text[position] == '&' ? "&amp;" : text[position] == '<' ? "&lt;" : text[position] == '>' ? "&gt;" : "";
}

void add_html_passages(std::string_view source, std::size_t begin, std::size_t end, std::vector<Passage>& passages) {
  HtmlReader(source, begin, end).read(passages);
}

std::vector<Passage> read_html(std::string_view source) {
  std::vector<Passage> passages;
  add_html_passages(source, 0, source.size(), passages);
  return passages;
}

std::string with_declared_language(std::string_view page, std::string_view language) {
  static const Pattern well_formed = fixed_pattern(R"(\A[a-z]{2,3}(?:-[A-Za-z0-9]{2,8})*\z)");
  std::string tag = name_language(language).value_or(LanguageName{.code = repair_utf8(language)}).code;
  std::ranges::replace(tag, '_', '-');
  if (!is_found(well_formed, tag)) return std::string(page);
  std::string result;
  std::size_t done = 0;
  for (const auto& [begin, value] : HtmlReader(page, 0, page.size()).find_declared_languages()) {
    result.append(page, done, begin - done) += tag;
    done = begin + value.size();
  }
  return result.append(page, done);
}

Part html_tag_part(std::string_view source, std::size_t begin, std::size_t end) {
  const std::string_view tag = source.substr(begin, end - begin);
  const std::string name = tag_name(tag);
  if (!tag.starts_with('<') || !is_any_letter(char_at(name, 0))) return {Part::Kind::kMarkup, begin, end};
  if (!is_listed(name, kInlineElements)) return {Part::Kind::kBoundary, begin, end};
  const bool is_empty = is_listed(name, kEmptyElements) || tag.ends_with("/>");
  return {Part::Kind::kMarkup, begin, end, is_empty ? 0 : tag.starts_with("</") ? -1 : 1};
}

std::string decode_entity(std::string_view entity) {
  // The parser would drop white space at a page's start.
  const std::string page = fmt::format("x{}", entity);
  const HtmlTree tree(page);
  const GumboNode& body = *children_of(tree.root()).back();
  return repair_utf8(children_of(body).front()->v.text.text + 1);
}

}  // namespace strop::documents
