#include "translate/translation_job.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/languages.h"
#include "text/unicode.h"
#include "translate/characters.h"
#include "translate/sentences.h"

namespace strop {
namespace {

// Long enough to leave the stand-ins alone, which begin alike.
constexpr int kBannedRepeat = 4;
// Below this, a sentence is not halved and the length of its output says nothing.
constexpr int kShortSentence = 8;

TextRange range_within(std::string_view part, std::string_view whole) {
  const auto begin = static_cast<std::size_t>(part.data() - whole.data());
  return {begin, begin + part.size()};
}

// Whether some run of tokens comes `times` times in a row, over `length` tokens or more.
bool repeats_itself(std::span<const TokenId> ids, std::size_t times, std::size_t length) {
  constexpr std::size_t kLongestRun = 32;
  for (std::size_t period = 1; period <= kLongestRun; ++period) {
    std::size_t covered = period;
    for (std::size_t i = period; i < ids.size(); ++i) {
      covered = ids[i] == ids[i - period] ? covered + 1 : period;
      if (covered >= std::max(times * period, length)) return true;
    }
  }
  return false;
}

// A source that repeats itself a little may well be translated so.
bool is_loop(std::span<const TokenId> output, std::span<const TokenId> source) {
  return repeats_itself(output, 3, 12) && !repeats_itself(source, 2, 5);
}

bool drops_digits(std::string_view source, std::string_view output) {
  return std::ranges::any_of(source, is_ascii_digit) && std::ranges::none_of(output, is_ascii_digit);
}

bool is_blank_text(std::string_view text) { return skip_whitespace(text, 0) == text.size(); }

void copy_source(const ProtectedText& text, TextRange range, Translation& result) {
  std::size_t position = range.begin;
  for (const KeptSpan& span : text.spans_in(range)) {
    result.text += text.text().substr(position, span.range.begin - position);
    const std::size_t begin = result.text.size();
    result.text += span.replacement.value_or(span.range.of(text.text()));
    if (span.given) {
      result.spans[*span.given].begin = begin;
      result.spans[*span.given].end = result.text.size();
    }
    position = span.range.end;
  }
  result.text += text.text().substr(position, range.end - position);
}

int count_replacement_characters(std::string_view text) {
  int count = 0;
  for (std::size_t at = 0; (at = text.find(kReplacementCharacter, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

}  // namespace

TranslationJob::TranslationJob(const TranslationModel& model, const TranslateOptions& options, const Poll& poll)
    : model_(model),
      options_(options),
      poll_(poll),
      finder_(model.codec, options),
      beams_(options.beams != 0 ? options.beams : model.settings.beams),
      frame_tokens_(model.codec.encode("", options).ids.size()),
      most_tokens_(model.source_positions) {
  if (frame_tokens_ >= most_tokens_) {
    fail("the prefix and the special tokens take {} of the encoder's {} positions. Shorten the prefix", frame_tokens_,
         most_tokens_);
  }
  if (options.split_sentences) {
    most_tokens_ = std::min(most_tokens_, frame_tokens_ + model.codec.trained_sources().most_tokens);
  }
}

void TranslationJob::add(std::string_view text, std::span<const ProtectedSpan> spans) {
  if (poll_) poll_();
  Text& added = texts_.emplace_back(Text{.source = finder_.protect(text, spans), .given = spans});
  added.whole = &pieces_.emplace_back(Piece{.text = &added.source, .range = {0, text.size()}});
  const std::string_view outline = added.source.outline();
  for (const std::string_view line : split_at(outline, "\r\n")) add_line(*added.whole, range_within(line, outline));
}

void TranslationJob::add_line(Piece& whole, TextRange line) {
  const ProtectedText& text = *whole.text;
  Approach approach;
  for (const KeptSpan& span : text.spans_in(line)) {
    if (span.role == SpanRole::kLanguage) approach.language_tag = span.range.of(text.text());
  }
  for (const std::string_view cell : split_at(line.of(text.outline()), "\t")) {
    const bool stays_whole = !options_.split_sentences || (model_.codec.trained_sources().have_several_sentences &&
                                                           encode(cell, approach).ids.size() <= most_tokens_);
    for (const std::string_view sentence : stays_whole ? std::vector{cell} : split_sentences(cell)) {
      add_piece(whole, range_within(sentence, text.outline()), approach);
    }
  }
}

void TranslationJob::add_piece(Piece& parent, TextRange range, const Approach& approach) {
  const ProtectedText& text = *parent.text;
  range = text.trimmed(range);
  if (approach.is_fragment) {
    // The punctuation that belongs to a neighbour stays where it is.
    while (range.begin < range.end && is_among(char_at(text.outline(), range.begin), U",.;:!?)]-")) {
      range = text.trimmed({range.begin + 1, range.end});
    }
    while (range.begin < range.end && is_among(char_before(text.outline(), range.end), U"([-")) {
      range = text.trimmed({range.begin, range.end - 1});
    }
  }
  if (!text.has_letters(range)) return;
  parent.pieces.push_back(&pieces_.emplace_back(Piece{.text = &text, .range = range, .approach = approach}));
  submit(*parent.pieces.back());
}

TextCodec::Source TranslationJob::encode(std::string_view text, const Approach& approach) const {
  return model_.codec.encode(std::string(approach.language_tag) + std::string(text), options_);
}

void TranslationJob::submit(Piece& piece) {
  if (poll_) poll_();
  const StandIns& stand_ins =
      piece.stand_ins.emplace(*piece.text, piece.range, piece.approach.style, piece.approach.hides_numbers);
  if (stand_ins.size() > StandIns::kMost) return divide(piece, std::vector{stand_ins.ranges()[stand_ins.size() / 2]});
  if (stand_ins.size() > 0 && !model_.codec.can_spell(stand_ins.source())) return divide(piece, stand_ins.ranges());
  // No such text fits, and tokenising it to find that out would take many times its size in memory.
  constexpr std::size_t kMostBytesPerToken = 256;
  if (stand_ins.source().size() > kMostBytesPerToken * most_tokens_ && halve(piece)) return;
  TextCodec::Source source = encode(stand_ins.source(), piece.approach);
  // A single character that does not fit is left for the search to refuse.
  if (source.ids.size() > most_tokens_ && halve(piece)) return;

  const SearchSettings& settings = model_.settings;
  const int by_source = std::max(3 * static_cast<int>(source.ids.size()) + 10, settings.min_tokens + 1);
  const int cap = std::min(by_source, settings.max_tokens.value_or(by_source));
  piece.request = {.source = std::move(source.ids),
                   .max_tokens = options_.max_tokens != 0 ? options_.max_tokens : cap,
                   .forced_bos = source.forced_bos ? source.forced_bos : settings.forced_bos};
  waiting_.push_back(&piece);
}

void TranslationJob::divide(Piece& piece, std::span<const TextRange> gaps) {
  Approach approach = piece.approach;
  approach.is_fragment = true;
  std::size_t begin = piece.range.begin;
  for (const TextRange gap : gaps) {
    add_piece(piece, {begin, gap.begin}, approach);
    begin = gap.end;
  }
  add_piece(piece, {begin, piece.range.end}, approach);
}

bool TranslationJob::halve(Piece& piece) {
  const std::string_view outline = piece.text->outline();
  const std::vector<std::string_view> halves = halve_sentence(piece.range.of(outline));
  if (halves.size() < 2) return false;
  const std::size_t cut = range_within(halves[1], outline).begin;
  const std::span<const KeptSpan> across = piece.text->spans_in({cut, cut});
  divide(piece, std::vector{across.empty() ? TextRange{cut, cut} : across.front().range});
  return true;
}

bool TranslationJob::divide_at_doubtful_stops(Piece& piece) {
  if (!options_.split_sentences || model_.codec.trained_sources().have_several_sentences) return false;
  const std::string_view outline = piece.text->outline();
  const std::vector<std::string_view> sentences = split_sentences_eagerly(piece.range.of(outline));
  if (sentences.size() < 2) return false;
  for (const std::string_view sentence : sentences) add_piece(piece, range_within(sentence, outline), piece.approach);
  return true;
}

std::vector<Translation> TranslationJob::run() {
  while (!waiting_.empty()) {
    const std::vector<Piece*> round = std::exchange(waiting_, {});
    const std::vector<SearchResult> results = search(round, beams_);
    for (std::size_t i = 0; i < round.size(); ++i) judge(*round[i], results[i]);
  }
  // More beams may find another best translation, so they get a search of their own.
  if (options_.alternatives >= beams_) {
    std::vector<Piece*> done;
    for (Piece& piece : pieces_) {
      if (piece.output && piece.output->is_complete) done.push_back(&piece);
    }
    const std::vector<SearchResult> results = search(done, options_.alternatives + 1);
    for (std::size_t i = 0; i < done.size(); ++i) keep_alternatives(*done[i], results[i]);
  }
  std::vector<Translation> translations;
  translations.reserve(texts_.size());
  for (const Text& text : texts_) translations.push_back(assemble(text));
  return translations;
}

std::vector<SearchResult> TranslationJob::search(std::span<Piece* const> pieces, int beams) const {
  std::vector<SearchResult> results(pieces.size());
  for (const bool bans_repeats : {false, true}) {
    std::vector<SearchRequest> requests;
    for (const Piece* piece : pieces) {
      if (piece->approach.bans_repeats == bans_repeats) requests.push_back(piece->request);
    }
    if (requests.empty()) continue;
    SearchSettings settings = model_.settings;
    settings.beams = beams;
    int& ngram = settings.no_repeat_ngram;
    if (bans_repeats && (ngram == 0 || ngram > kBannedRepeat)) ngram = kBannedRepeat;
    std::vector<SearchResult> found = model_.search(settings, std::move(requests));
    auto next = found.begin();
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      if (pieces[i]->approach.bans_repeats == bans_repeats) results[i] = std::move(*next++);
    }
  }
  return results;
}

std::string TranslationJob::decode(const Piece& piece, std::span<const TokenId> ids) const {
  std::string written = model_.codec.decode(ids);
  // One line in is one line out, with as many columns.
  std::ranges::replace_if(
      written, [](char c) { return c == '\n' || c == '\r' || c == '\t'; }, ' ');
  written.erase(written.find_last_not_of(' ') + 1);
  written.erase(0, written.find_first_not_of(' '));
  // Models round a fragment off with a full stop.
  if (piece.approach.is_fragment && written.ends_with('.') && !written.ends_with("..")) {
    const char32_t last = char_before(piece.text->outline(), piece.range.end);
    if (is_among(last, U",;:")) written.back() = static_cast<char>(last);
    if (is_word(last)) written.pop_back();
  }
  return written;
}

void TranslationJob::judge(Piece& piece, const SearchResult& result) {
  const StandIns& stand_ins = *piece.stand_ins;
  const std::string written = decode(piece, result.ids);
  Output output{.finish_reason = result.finish_reason,
                .source_tokens = static_cast<int>(piece.request.source.size()),
                .output_tokens = static_cast<int>(result.ids.size())};
  const bool loops = is_loop(result.ids, piece.request.source);
  if (loops || result.finish_reason != FinishReason::kStop || is_blank_text(written)) {
    return recover(piece, std::move(output), written, loops);
  }

  // An output that is far shorter than its source, or has none of its numbers, has dropped some of it.
  const int own_tokens = output.source_tokens - static_cast<int>(frame_tokens_);
  const double share = own_tokens < kShortSentence ? 1 : static_cast<double>(output.output_tokens) / own_tokens;
  const bool is_suspect = share < 0.65 || drops_digits(stand_ins.source(), written);
  if (is_suspect && divide_at_doubtful_stops(piece)) return;
  const std::vector<TextRange> misplaced = share < 0.4 ? stand_ins.ranges() : stand_ins.misplaced(written);
  const bool loses_number = !stand_ins.keeps_numbers(written);
  if (loses_number || (!misplaced.empty() && piece.approach.style == StandIns::Style::kCodes)) {
    piece.approach.hides_numbers |= loses_number;
    piece.approach.style = StandIns::Style::kNumerals;
    return submit(piece);
  }
  if (!misplaced.empty()) return divide(piece, misplaced);

  output.parts = stand_ins.restore(written);
  piece.output = std::move(output);
  if (options_.alternatives < beams_) keep_alternatives(piece, result);
}

// For an output that was cut off, loops or is empty.
void TranslationJob::recover(Piece& piece, Output flawed, const std::string& written, bool loops) {
  const StandIns& stand_ins = *piece.stand_ins;
  const bool is_empty = is_blank_text(written);
  const bool is_cut = flawed.finish_reason != FinishReason::kStop;
  const bool is_long = flawed.source_tokens - static_cast<int>(frame_tokens_) >= kShortSentence;
  flawed.is_complete = false;
  if (!piece.output && !is_empty && stand_ins.misplaced(written).empty()) {
    piece.output = flawed;
    piece.output->parts = stand_ins.restore(written);
  }
  // Halves come first, since a ban tends to turn a loop into fluent invention. They would get round a caller's cap.
  const bool is_capped = is_cut && options_.max_tokens != 0;
  if (is_long && !is_capped && piece.approach.halvings_left-- > 0 && halve(piece)) return;
  if ((loops || !is_capped) && !is_empty && !piece.approach.bans_repeats) {
    piece.approach.bans_repeats = true;
    return submit(piece);
  }
  if (piece.output) return;
  if (stand_ins.size() > 0) return divide(piece, stand_ins.ranges());
  // The source is better than nothing.
  flawed.parts = {{.copied = piece.range}};
  piece.output = std::move(flawed);
}

void TranslationJob::keep_alternatives(Piece& piece, const SearchResult& result) const {
  if (options_.alternatives == 0) return;
  const auto same = [](const std::vector<OutputPart>& one, const std::vector<OutputPart>& other) {
    return std::ranges::equal(one, other, [](const OutputPart& left, const OutputPart& right) {
      return left.written == right.written && left.copied.begin == right.copied.begin;
    });
  };
  const auto consider = [&](std::span<const TokenId> ids) {
    const StandIns& stand_ins = *piece.stand_ins;
    const std::string written = decode(piece, ids);
    if (is_blank_text(written) || is_loop(ids, piece.request.source) || !stand_ins.keeps_numbers(written) ||
        !stand_ins.misplaced(written).empty()) {
      return;
    }
    std::vector<OutputPart> parts = stand_ins.restore(written);
    if (!same(parts, piece.output->parts) &&
        std::ranges::none_of(piece.alternatives, [&](const auto& known) { return same(parts, known); })) {
      piece.alternatives.push_back(std::move(parts));
    }
  };
  if (result.finish_reason == FinishReason::kStop) consider(result.ids);
  for (const std::vector<TokenId>& ids : result.runners_up) consider(ids);
}

bool TranslationJob::is_complete(const Piece& piece) {
  if (piece.pieces.empty()) return !piece.output || piece.output->is_complete;
  return std::ranges::all_of(piece.pieces, [](const Piece* part) { return is_complete(*part); });
}

// Version 0 is the main translation. Version n has each sentence's nth alternative, where it has one.
void TranslationJob::write(const Piece& piece, std::size_t version, Translation& result) {
  if (piece.output && (piece.pieces.empty() || !is_complete(piece))) {
    const Output& output = *piece.output;
    const bool has_version = version > 0 && version <= piece.alternatives.size();
    for (const OutputPart& part : has_version ? piece.alternatives[version - 1] : output.parts) {
      result.text += part.written;
      result.unknown_characters += count_replacement_characters(part.written);
      copy_source(*piece.text, part.copied, result);
    }
    result.source_tokens += output.source_tokens;
    result.output_tokens += output.output_tokens;
    result.incomplete_sentences += output.is_complete ? 0 : 1;
    if (output.finish_reason != FinishReason::kStop) result.finish_reason = output.finish_reason;
    return;
  }
  std::size_t position = piece.range.begin;
  for (const Piece* part : piece.pieces) {
    const TextRange gap{position, part->range.begin};
    const std::string_view between = gap.of(piece.text->text());
    // The output's script decides about the space between sentences, since the source's may have none.
    if (part != piece.pieces.front() && (between.empty() || between == " ") && piece.text->spans_in(gap).empty()) {
      if (!is_chinese_or_japanese(char_before(result.text, result.text.size()))) result.text += ' ';
    } else {
      copy_source(*piece.text, gap, result);
    }
    write(*part, version, result);
    position = part->range.end;
  }
  copy_source(*piece.text, {position, piece.range.end}, result);
}

Translation TranslationJob::assemble(const Text& text) const {
  const auto written = [&](std::size_t version) {
    Translation result{.spans = {text.given.begin(), text.given.end()}};
    write(*text.whole, version, result);
    return result;
  };
  Translation result = written(0);
  for (int version = 1; version <= options_.alternatives; ++version) {
    std::string other = written(version).text;
    if (other != result.text && std::ranges::find(result.alternatives, other) == result.alternatives.end()) {
      result.alternatives.push_back(std::move(other));
    }
  }
  return result;
}

}  // namespace strop
