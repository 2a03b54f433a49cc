#pragma once

#include "text/pattern.h"
#include "translate/passages.h"

// The source is UTF-8 with LF line ends. A reader's Error starts with the line, and its caller adds the name.
namespace strop::documents {

// subtitles.cpp
std::vector<Passage> read_srt(std::string_view source);
std::vector<Passage> read_webvtt(std::string_view source);
std::vector<Passage> read_ass(std::string_view source);

// markdown.cpp
std::vector<Passage> read_markdown(std::string_view source);
/// Equal for two documents that differ only in their text.
std::string markdown_structure(std::string_view source);

// markdown_anchors.cpp
/// `translation`, in which each link to one of the source's headings leads to that heading again.
std::string with_links_to_new_headings(std::string_view source, std::string_view translation);

// html.cpp
std::vector<Passage> read_html(std::string_view source);
/// For HTML that is a range of another document.
void add_html_passages(std::string_view source, std::size_t begin, std::size_t end, std::vector<Passage>& passages);
/// The page, declared to be in `language`, which has any of the spellings of TranslateOptions::to.
std::string with_declared_language(std::string_view page, std::string_view language);
/// The part that a lone tag, such as "</b>", plays in its sentence.
Part html_tag_part(std::string_view source, std::size_t begin, std::size_t end);
/// One that HTML does not know comes back as it is.
std::string decode_entity(std::string_view entity);
std::string escape_html(std::string_view text, std::size_t position);

// document_readers.cpp
/// For an expression that is written into the program.
Pattern fixed_pattern(std::string_view expression);
bool is_found(const Pattern& pattern, std::string_view text);
/// Adds a range as text, except for the pattern's matches, whose parts `classify` gives.
void add_text_around(std::string_view source, std::size_t begin, std::size_t end, const Pattern& pattern,
                     const std::function<Part(std::size_t begin, std::size_t end)>& classify, std::vector<Part>& parts);
[[noreturn]] void reject_line(std::string_view source, std::size_t offset, std::string_view problem);

}  // namespace strop::documents
