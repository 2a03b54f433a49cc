#include "tokenizer/sentencepiece.h"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "base/mapped_file.h"
#include "formats/other_formats.h"
#include "text/utf8.h"

namespace strop {
namespace {

constexpr std::size_t kMaxModelBytes = std::size_t{1} << 28;
constexpr float kUnknownPieceCost = 10;  // below the lowest score
// Field numbers in sentencepiece_model.proto.
constexpr int kTrainerField = 2;
constexpr int kModelTypeField = 3;
constexpr int kNormalizerField = 3;
constexpr int kDenormalizerField = 5;
constexpr int kCharsmapField = 2;

// The library does not give out its settings, so they are read from the model's protocol buffer.
struct ModelSettings {
  bool is_unigram = true;
  std::string_view charsmap;
  std::string_view denormalizer_charsmap;
};

// As in protobuf itself, a message that comes twice is merged, and the last of a field wins.
void read_charsmap(protozero::pbf_reader normalizer, std::string_view& charsmap) {
  while (normalizer.next(kCharsmapField, protozero::pbf_wire_type::length_delimited)) {
    const protozero::data_view bytes = normalizer.get_view();
    charsmap = {bytes.data(), bytes.size()};
  }
}

ModelSettings read_model_settings(std::string_view bytes) {
  constexpr int kUnigramType = 1;
  ModelSettings settings;
  for (protozero::pbf_reader model(bytes.data(), bytes.size()); model.next();) {
    if (model.wire_type() != protozero::pbf_wire_type::length_delimited) {
      model.skip();
      continue;
    }
    const auto field = model.tag();
    protozero::pbf_reader part = model.get_message();
    if (field == kNormalizerField) read_charsmap(part, settings.charsmap);
    if (field == kDenormalizerField) read_charsmap(part, settings.denormalizer_charsmap);
    while (field == kTrainerField && part.next(kModelTypeField, protozero::pbf_wire_type::varint)) {
      settings.is_unigram = part.get_enum() == kUnigramType;
    }
  }
  return settings;
}

// The library follows the links of this double-array trie unchecked, so a damaged one would crash it.
bool links_stay_inside(std::string_view charsmap) {
  if (charsmap.empty()) return true;
  const auto word = [&](std::size_t index) {
    std::uint32_t value = 0;
    std::memcpy(&value, charsmap.data() + 4 * index, 4);
    return value;
  };
  if (charsmap.size() < 8 || word(0) < 4 || word(0) >= charsmap.size() - 4 || charsmap.back() != '\0') return false;
  const std::size_t units = word(0) / 4;
  const std::size_t pool_size = charsmap.size() - 4 - word(0);
  for (std::size_t i = 0; i < units; ++i) {
    const std::uint32_t unit = word(1 + i);
    const bool is_value = unit >> 31 != 0;
    if (is_value && i > 0) continue;
    const std::size_t children = i ^ ((unit >> 10) << ((unit & 0x200) >> 6));
    if ((children | 0xFF) >= units) return false;
    const bool has_value = (unit & 0x100) != 0;
    if (has_value && (word(1 + children) & 0x7FFFFFFF) >= pool_size) return false;
  }
  return true;
}

// A single space between two words, past the first stretch of the text; npos if there is none.
std::size_t space_far_into(std::string_view text) {
  constexpr std::size_t kStretch = 1U << 18;
  const auto is_visible = [&](std::size_t at) {
    return at < text.size() && static_cast<unsigned char>(text[at]) > ' ';
  };
  std::size_t at = text.find(' ', kStretch);
  while (at != std::string_view::npos && !(is_visible(at - 1) && is_visible(at + 1))) at = text.find(' ', at + 1);
  return at;
}

}  // namespace

SentencePiece::SentencePiece(const std::filesystem::path& path)
    : path_(path.string()), processor_(std::make_shared<sentencepiece::SentencePieceProcessor>()) {
  const auto refuse = [&](std::string_view cause) {
    fail("{}: this is not a SentencePiece model, or it is damaged ({:.200}). Download the file again", path_,
         repair_utf8(cause));
  };
  const MappedFile file(path);
  const std::string_view bytes = file.text();
  refuse_other_format(bytes, path_);
  if (bytes.empty()) refuse("it is empty");
  if (bytes.size() > kMaxModelBytes) refuse(fmt::format("it is larger than {} MiB", kMaxModelBytes >> 20));
  ModelSettings settings;
  try {
    settings = read_model_settings(bytes);
  } catch (const protozero::exception& error) {
    refuse(error.what());
  }
  charsmap_ = settings.charsmap;
  if (!links_stay_inside(charsmap_) || !links_stay_inside(settings.denormalizer_charsmap)) {
    refuse("its normalisation rules are broken");
  }
  if (const auto status = processor_->LoadFromSerializedProto(bytes); !status.ok()) refuse(status.ToString());
  for (int id = 0; id < size(); ++id) {
    if (!is_utf8(piece(id)) || !std::isfinite(score(id))) refuse(fmt::format("piece {} is broken", id));
  }
  if (settings.is_unigram) index_unigram();
}

void SentencePiece::index_unigram() {
  std::vector<Trie::Entry> entries;
  for (int id = 0; id < size(); ++id) {
    if (!is_scored(id)) continue;
    entries.push_back({piece(id), id});
    unknown_score_ = std::min(unknown_score_, score(id) - kUnknownPieceCost);
  }
  unigram_ = std::make_shared<Trie>(std::move(entries));
}

// Every special kind of piece has the score zero.
bool SentencePiece::is_scored(int id) const { return score(id) < 0 && !processor_->IsUnused(id); }

// "0" + "00" scores the same as "00" + "0", so rounding decides. SentencePiece 0.2, which transformers runs, sums in
// fp32, and 0.1.97 partly in fp64. This cuts each run of ordinary pieces again in fp32, whatever the library's version.
std::vector<std::string> SentencePiece::with_ties_settled(std::vector<std::string> pieces, Pacer& pacer) const {
  struct Path {
    float score;
    std::size_t last_size = 0;
  };
  std::vector<std::string> result;
  float total = 0;
  std::string run;
  const auto cut_run = [&] {
    std::vector<Path> best(run.size() + 1, {total});
    for (std::size_t begin = 0; begin < run.size(); ++begin) {
      pacer.advance();
      if (begin > 0 && best[begin].last_size == 0) continue;
      unigram_->for_each_prefix(std::string_view(run).substr(begin), [&](std::size_t length, int id) {
        const float sum = best[begin].score + score(id);
        if (Path& path = best[begin + length]; path.last_size == 0 || sum > path.score) path = {sum, length};
      });
    }
    const auto first = std::ssize(result);
    for (std::size_t end = run.size(); end > 0; end -= best[end].last_size) {
      result.push_back(run.substr(end - best[end].last_size, best[end].last_size));
    }
    std::reverse(result.begin() + first, result.end());
    total = best.back().score;
    run.clear();
  };
  for (std::string& text : pieces) {
    pacer.advance();
    const int id = processor_->PieceToId(text);
    if (is_scored(id) && piece(id) == text) {
      run += text;
      continue;
    }
    cut_run();
    if (processor_->IsUnknown(id)) {
      for (const char byte : text) total += is_continuation_byte(byte) ? 0 : unknown_score_;
    }
    result.push_back(std::move(text));
  }
  cut_run();
  return result;
}

int SentencePiece::size() const { return processor_->GetPieceSize(); }
const std::string& SentencePiece::piece(int id) const { return processor_->IdToPiece(id); }
float SentencePiece::score(int id) const { return processor_->GetScore(id); }
bool SentencePiece::is_control(int id) const { return processor_->IsControl(id); }

std::vector<std::string> SentencePiece::split(std::string_view text, Pacer& pacer) const {
  std::vector<std::string> pieces;
  // The library cannot be interrupted, so a long text goes to it in parts. It puts back the space between them.
  for (std::size_t cut = 0; (cut = space_far_into(text)) < text.size(); text.remove_prefix(cut + 1)) {
    std::vector<std::string> more = split_by_library(text.substr(0, cut));
    if (!more.empty() && !more.front().starts_with("▁")) break;
    std::ranges::move(more, std::back_inserter(pieces));
    pacer.advance(cut);
  }
  std::ranges::move(split_by_library(text), std::back_inserter(pieces));
  return unigram_ ? with_ties_settled(std::move(pieces), pacer) : pieces;
}

std::vector<std::string> SentencePiece::split_by_library(std::string_view text) const {
  std::vector<std::string> pieces;
  if (const auto status = processor_->Encode(text, &pieces); !status.ok()) {
    fail("{}: cannot encode the text ({:.200}). Download the file again", path_, repair_utf8(status.ToString()));
  }
  return pieces;
}

std::string SentencePiece::decode(const std::vector<int>& ids) const {
  std::string text;
  if (const auto status = processor_->Decode(ids, &text); !status.ok()) {
    fail("{}: cannot decode the ids ({:.200}). Download the file again", path_, repair_utf8(status.ToString()));
  }
  return repair_utf8(text);
}

}  // namespace strop
