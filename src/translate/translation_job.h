#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "generate/beams.h"
#include "tokenizer/text_codec.h"
#include "translate/span_finder.h"
#include "translate/stand_ins.h"

namespace strop {

/// All that translating needs of a model.
struct TranslationModel {
  const TextCodec& codec;
  SearchSettings settings;
  std::size_t source_positions;
  /// One result for each request, which does not depend on the others.
  std::function<std::vector<SearchResult>(const SearchSettings&, std::vector<SearchRequest>)> search;
};

/// Cuts texts into sentences, and searches for their translations in rounds. After each round, a sentence whose
/// output lost something is tried in another way or in pieces. That depends on the sentence alone, never on its batch.
class TranslationJob {
 public:
  /// The arguments, and each text that is added, must outlive the job.
  TranslationJob(const TranslationModel& model, const TranslateOptions& options, const Poll& poll);

  void add(std::string_view text, std::span<const ProtectedSpan> spans);
  std::vector<Translation> run();

 private:
  /// How a piece is put to the model. Its own pieces start from the same.
  struct Approach {
    std::string_view language_tag;
    StandIns::Style style = StandIns::Style::kCodes;
    bool hides_numbers = false;
    bool bans_repeats = false;
    bool is_fragment = false;
    int halvings_left = 2;
  };
  struct Output {
    std::vector<OutputPart> parts;
    FinishReason finish_reason = FinishReason::kStop;
    bool is_complete = true;
    int source_tokens = 0;
    int output_tokens = 0;
  };
  /// A text, a sentence or a part of one. What lies between its pieces is copied.
  struct Piece {
    const ProtectedText* text;
    TextRange range;
    Approach approach;
    std::optional<StandIns> stand_ins;
    SearchRequest request{};
    std::optional<Output> output;  ///< with pieces too, a flawed first try that stands if they do no better
    std::vector<std::vector<OutputPart>> alternatives;
    std::vector<Piece*> pieces;
  };
  struct Text {
    ProtectedText source;
    std::span<const ProtectedSpan> given;
    Piece* whole = nullptr;
  };

  void add_line(Piece& whole, TextRange line);
  void add_piece(Piece& parent, TextRange range, const Approach& approach);
  void submit(Piece& piece);
  void divide(Piece& piece, std::span<const TextRange> gaps);
  bool halve(Piece& piece);
  bool divide_at_doubtful_stops(Piece& piece);
  TextCodec::Source encode(std::string_view text, const Approach& approach) const;

  std::vector<SearchResult> search(std::span<Piece* const> pieces, int beams) const;
  std::string decode(const Piece& piece, std::span<const TokenId> ids) const;
  void judge(Piece& piece, const SearchResult& result);
  void recover(Piece& piece, Output flawed, const std::string& written, bool loops);
  void keep_alternatives(Piece& piece, const SearchResult& result) const;

  static bool is_complete(const Piece& piece);
  static void write(const Piece& piece, std::size_t version, Translation& result);
  Translation assemble(const Text& text) const;

  const TranslationModel& model_;
  const TranslateOptions& options_;
  const Poll& poll_;
  SpanFinder finder_;
  int beams_;
  std::size_t frame_tokens_;  ///< the prefix and the special tokens
  std::size_t most_tokens_;
  std::deque<Text> texts_;
  std::deque<Piece> pieces_;
  std::vector<Piece*> waiting_;
};

}  // namespace strop
