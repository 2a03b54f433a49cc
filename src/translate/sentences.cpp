#include "translate/sentences.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "text/unicode.h"
#include "text/utf8.h"
#include "translate/characters.h"

namespace strop {
namespace {

// These need no space after them.
constexpr std::u32string_view kWideStops = U"。｡！？।॥؟۔።။។";
// These also occur inside numbers, names and addresses.
constexpr std::u32string_view kNarrowStops = U".!?．‼⁇⁈⁉։";
constexpr std::u32string_view kFullStops = U".。｡．";
constexpr std::u32string_view kStrongPauses = U";:；：…—";
constexpr std::u32string_view kCommas = U",，、､،";
// Each opening mark stands above one that may close it.
constexpr std::u32string_view kOpeningMarks = U"\"“„„«»‹([「『（【〈《〔｢［";
constexpr std::u32string_view kClosingMarks = U"\"”“”»«›)]」』）】〉》〕｣］";
// Also apostrophes, so they are not matched up.
constexpr std::u32string_view kSingleQuotes = U"'‘’";
// A longer quotation is split after all, or a model would drop some of its sentences.
constexpr std::size_t kLongestQuotation = 200;

// Capitalised words without a vowel, such as Mr and Sgt, need no entry.
constexpr std::string_view kAbbreviations =
    " Abb Abs Adm Amb Apr Assn Asst Atty Aug Av Avda Ave Brig Bros Capt Cdre Co Col Comm Const Corp Dec Dept Det Dipl "
    "Doña Dott Dra Esq Feb Fig Frau Gen Gov Hon Inc Ing Insp Jan Lic Lieut Maj Messrs Mlle Mme Nov Oct Ofc Pres Prof "
    "Profa Rep Reps Rev Sec Sen Sens Sep Sept Sig Sra Sres Srta Ste Supt Ud Uds Univ Vol approx bspw bzw ca cf dept "
    "dott dr dra eg esp etc evtl excl feat ft geb ggf ie incl ing inkl mgr mr mrs np prof resp sig sog sr sra st tzw "
    "ul usw vgl viz vol vs акад гг др им пр проф св см ст ул ";
// These are abbreviations before a number or a small letter. Before a capital they may end a sentence.
constexpr std::string_view kShortForms =
    " Apt Art Ave Cap Chap Est Ext Jul Jun Mar No Nos Op Par Para Tel abbr al alt apt art ave avg cap chap co corp "
    "cit dec def dep dir ed eds esq est ex ext fig figs gal gen gov govt hab ibid inc jan lit max min misc mo mos nos "
    "oct op orig oz para pop ref refs rev sec secs sept seq tel temp ver vols yr yrs zzgl руб стр тыс млн млрд коп ";
// They begin a sentence far more often than they continue a name or a date.
constexpr std::string_view kSentenceStarters =
    " Aber Das Er Es He However I Ich It She Sie That The Then There They This We What Wir You ";

bool is_closing_mark(char32_t code) { return is_among(code, kClosingMarks) || is_among(code, kSingleQuotes); }

bool is_kana_or_han(char32_t code) { return code >= U'ぁ' && code <= 0x9FFF && is_caseless(code); }

bool is_listed(std::u32string_view word, std::string_view list) {
  std::string entry = " ";
  for (const char32_t code : word) append_utf8(entry, code);
  return list.find(entry + ' ') != std::string_view::npos;
}

std::string_view without_blanks(std::string_view text) {
  text.remove_prefix(skip_whitespace(text, 0));
  return text.substr(0, skip_whitespace_backward(text, text.size()));
}

bool lacks_vowel(std::u32string_view word) {
  return word.size() > 1 && word[0] < 0x80 && is_any_letter(word[0]) && !is_among(word[0], U"AEIOUaeiouy") &&
         word.find_first_not_of(U"bcdfghjklmnpqrstvwxz", 1) == std::u32string_view::npos;
}

// Works on characters, and gives byte offsets.
class SentenceScanner {
 public:
  SentenceScanner(std::string_view line, bool is_eager) : is_eager_(is_eager) {
    for (std::size_t position = 0; position < line.size();) text_ += next_char(line, position);
  }

  std::vector<std::size_t> ends() {
    std::vector<std::size_t> result;
    std::size_t quoted_until = 0;
    std::size_t counted = 0;
    std::size_t bytes = 0;
    bool has_letter = false;
    for (std::size_t i = 0; i < text_.size(); ++i) {
      if (i > quoted_until || i == 0) quoted_until = quotation_end(i);
      has_letter = has_letter || is_any_letter(text_[i]);
      if (!is_stop_mark(text_[i])) continue;
      const std::size_t first = i;
      const std::size_t marks_end = skip(first, is_stop_mark);
      const std::size_t end = past_closing_marks(marks_end, quoted_until);
      i = end - 1;
      if (!has_letter || (end <= quoted_until && !is_eager_) || !ends_sentence(first, marks_end, end)) continue;
      for (; counted < end; ++counted) bytes += utf8_size(text_[counted]);
      result.push_back(bytes);
      has_letter = false;
    }
    return result;
  }

 private:
  static std::size_t utf8_size(char32_t code) { return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000); }

  // Zero outside the text, on either side.
  char32_t at(std::size_t i) const { return i < text_.size() ? text_[i] : 0; }

  std::size_t skip(std::size_t i, bool (*belongs)(char32_t)) const {
    while (i < text_.size() && belongs(text_[i])) ++i;
    return i;
  }

  // Where the quotation or bracket that opens at `open` closes; `open` if none does.
  std::size_t quotation_end(std::size_t open) const {
    std::u32string closers;
    for (std::size_t pair = 0; pair < kOpeningMarks.size(); ++pair) {
      if (kOpeningMarks[pair] == text_[open]) closers += kClosingMarks[pair];
    }
    const bool is_inches = text_[open] == '"' && is_numeric(at(open - 1));
    if (closers.empty() || is_inches) return open;
    const std::size_t length = std::u32string_view(text_).substr(open + 1, kLongestQuotation).find_first_of(closers);
    return length == std::u32string_view::npos ? open : open + 1 + length;
  }

  std::size_t past_closing_marks(std::size_t i, std::size_t quoted_until) const {
    // French puts a space before the closing mark.
    if (is_whitespace(at(i)) && at(i + 1) == U'»' && i + 1 == quoted_until) ++i;
    // In Chinese a quotation opens right after the stop.
    while (is_closing_mark(at(i)) && (i <= quoted_until || (quotation_end(i) == i && at(i) != U'‘'))) ++i;
    return i;
  }

  bool ends_sentence(std::size_t first, std::size_t marks_end, std::size_t end) const {
    const std::size_t next = skip(end, is_whitespace);
    const std::size_t word = start_of_word(next);
    if (!is_any_letter(at(word)) && !is_numeric(at(word))) return false;
    const char32_t mark = text_[marks_end - 1];
    if (is_eager_ && (next > end || is_among(mark, kWideStops))) {
      const std::u32string_view last = word_before(first);
      return mark != '.' || marks_end > first + 1 || (last.size() != 1 && !is_title(last));
    }
    // Reported speech goes on: "Go!" Tom said. 「行け。」と言った。
    if (end > marks_end && !is_among(mark, kFullStops) && word == next) return false;
    if (next == end && mark != U'。' && (at(next) == U'と' || at(next) == U'っ')) return false;
    if (end > marks_end && at(next) >= U'ぁ' && at(next) <= U'ゖ') return false;

    if (is_among(mark, kWideStops)) return true;
    if (is_among(mark, kFullStops) && marks_end > first + 1) return false;  // an ellipsis
    if (next == end) return is_kana_or_han(at(first - 1)) && is_kana_or_han(at(word));
    if (is_small_letter(at(word)) && (end > marks_end || word_before(first) == U"Yahoo")) return false;
    return !is_among(mark, kFullStops) || period_ends_sentence(first, word);
  }

  // Past the marks with which a sentence may open, a subtitle's dash among them.
  std::size_t start_of_word(std::size_t i) const {
    constexpr std::size_t kMostMarks = 4;
    const auto opens = [](char32_t code) {
      return is_among(code, kOpeningMarks) || is_among(code, U"'‘¿¡-–—…#*_+") || is_whitespace(code) ||
             category_of(code) == UTF8PROC_CATEGORY_SC;
    };
    const std::size_t limit = i + kMostMarks;
    while (i < limit && opens(at(i))) ++i;
    return i;
  }

  std::u32string_view word_before(std::size_t end) const {
    std::size_t begin = end;
    while (is_any_letter(at(begin - 1)) || is_numeric(at(begin - 1)) || is_mark(at(begin - 1))) --begin;
    return std::u32string_view(text_).substr(begin, end - begin);
  }

  // Or another abbreviation that hardly ever ends a sentence.
  static bool is_title(std::u32string_view word) {
    return (lacks_vowel(word) && is_capital(word[0])) || (word != U"etc" && is_listed(word, kAbbreviations));
  }

  bool period_ends_sentence(std::size_t period, std::size_t next_word) const {
    const std::u32string_view word = word_before(period);
    const std::size_t begin = period - word.size();
    if (word.empty()) return at(period - 2) != '.';  // . . .
    if (is_caseless(word.back())) return true;

    const bool is_initial = word.size() == 1 && !is_among(at(begin - 1), kSingleQuotes);
    const bool is_dotted = word.size() <= 2 && at(begin - 1) == '.';
    const bool is_ordinal = word.size() <= 2 && is_numeric(word[0]) && is_numeric(word.back());  // am 3. Mai
    if (is_title(word)) return false;
    const bool is_before_number = is_numeric(at(next_word));
    if (is_before_number || is_small_letter(at(next_word))) {
      // "No. 5" goes on, and "no. maybe" does not.
      if (word == U"no" || word == U"No") return !is_before_number;
      if (lacks_vowel(word) || is_listed(word, kShortForms)) return false;
    }
    if (!is_initial && !is_dotted && !is_ordinal && word != U"etc") return true;
    const std::size_t next_end = skip(next_word, is_any_letter);
    return at(next_end) != '.' && is_listed(text_.substr(next_word, next_end - next_word), kSentenceStarters);
  }

  std::u32string text_;
  bool is_eager_;
};

// How good a place to cut lies between two characters.
int boundary_strength(char32_t before, char32_t after) {
  if (is_punctuation(after) && !is_among(after, kOpeningMarks)) return 0;
  const bool is_separated = is_whitespace(after) || (before >= 0x80 && !is_numeric(after));
  if (is_separated && is_among(before, kWideStops)) return 5;
  if (is_separated && (is_among(before, kStrongPauses) || is_among(before, U"!?"))) return 4;
  if (is_separated && (is_among(before, kCommas) || before == '.')) return 3;
  if (is_whitespace(after)) return 2;
  return is_punctuation(before) ? 1 : 0;
}

std::vector<std::string_view> sentences_of(std::string_view line, bool is_eager) {
  std::vector<std::size_t> ends = SentenceScanner(line, is_eager).ends();
  ends.push_back(line.size());
  std::vector<std::string_view> sentences;
  std::size_t begin = 0;
  for (const std::size_t end : ends) {
    const std::string_view sentence = without_blanks(line.substr(begin, end - begin));
    if (!sentence.empty()) sentences.push_back(sentence);
    begin = end;
  }
  return sentences;
}

}  // namespace

bool is_stop_mark(char32_t code) { return is_among(code, kWideStops) || is_among(code, kNarrowStops); }

std::vector<std::string_view> split_sentences(std::string_view line) { return sentences_of(line, false); }
std::vector<std::string_view> split_sentences_eagerly(std::string_view line) { return sentences_of(line, true); }

std::vector<std::string_view> halve_sentence(std::string_view sentence) {
  const std::string_view text = without_blanks(sentence);
  if (text.empty()) return {};
  // A cut in the middle half keeps repeated halving shallow. Further out, any character boundary there wins.
  const auto size = std::ssize(text);
  std::pair<int, std::ptrdiff_t> best_score{-2, 0};
  std::size_t best = 0;
  for (std::size_t cut = grapheme_size(text); cut < text.size(); cut += grapheme_size(text.substr(cut))) {
    std::size_t left = cut;
    std::size_t right = cut;
    const std::ptrdiff_t distance = std::abs(2 * static_cast<std::ptrdiff_t>(cut) - size);
    const int strength = boundary_strength(previous_char(text, left), next_char(text, right));
    const std::pair score(2 * distance <= size ? strength : -1, -distance);
    if (score > best_score) {
      best_score = score;
      best = cut;
    }
  }
  if (best == 0) {
    // One letter under any number of accents.
    best = text.size() / 2;
    while (best > 0 && is_continuation_byte(text[best])) --best;
    if (best == 0) best = char_size(text[0]);
    if (best == text.size()) return {text};
  }
  return {without_blanks(text.substr(0, best)), without_blanks(text.substr(best))};
}

}  // namespace strop
