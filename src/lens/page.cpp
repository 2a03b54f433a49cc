#include "lens/page.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "base/atomic_file.h"
#include "base/base64.h"
#include "base/error.h"
#include "base/json_writer.h"
#include "generate/model_state.h"
#include "lens/logit_lens.h"
#include "strop/lens.h"
#include "text/utf8.h"
#include "tokenizer/token_text.h"

namespace strop {

// cmake/Page.cmake makes these from the files in page/.
extern const char kLensHtml[];
extern const char kLensCss[];
extern const char kLensJs[];

namespace {

constexpr std::size_t kMostLensTokens = 512;
constexpr std::size_t kMostLensBytes = 32'000'000;

// A causal head has no weights above its diagonal.
std::size_t keys_on_page(const ModelGraph& model, std::size_t query, std::size_t tokens) {
  return model.encoder_only ? tokens : query + 1;
}

void require_page_holds(const ModelGraph& model, std::size_t tokens) {
  // With the spellings of its tokens, if no other cell has the same.
  constexpr std::size_t kCellBytes = 300;
  std::size_t heads = 0;
  for (const Tap& tap : model.taps) heads += tap.part == TapPart::kPattern ? tap.heads : 0;
  const auto bytes_for = [&](std::size_t count) {
    const std::size_t weights = model.encoder_only ? count * count : count * (count + 1) / 2;
    return heads * weights * 4 / 3 + kCellBytes * count * (model.dimensions.layers + 1);
  };
  std::size_t most = kMostLensTokens;
  while (bytes_for(most) > kMostLensBytes) --most;
  if (tokens <= most) return;
  fail("the text has {} tokens, and a page holds {}{}. Shorten it, or use model.activations and model.unembed", tokens,
       most, most < kMostLensTokens ? fmt::format(" for this model's {} heads", heads) : "");
}

std::string token_label(const Model& model, TokenId id) {
  std::string bytes = model.has_tokenizer() ? token_bytes(model.tokenizer(), id) : "";
  if (bytes.empty()) return fmt::format("#{}", id);
  if (is_utf8(bytes)) return bytes;
  std::string label;
  for (const unsigned char byte : bytes)
    label += byte < 0x80 ? std::string(1, static_cast<char>(byte)) : fmt::format("\\x{:02x}", byte);
  return label;
}

// A character that is spread over several tokens goes to the last of them.
Report text_pieces(const Model& model, std::span<const TokenId> ids) {
  constexpr std::size_t kLongestPart = 3;
  Report pieces = Report::list();
  std::string pending;
  for (const TokenId id : ids) {
    const std::string bytes = model.has_tokenizer() ? token_bytes(model.tokenizer(), id) : "";
    pending += bytes.empty() ? token_label(model, id) + " " : bytes;
    std::size_t part = 0;
    while (part <= kLongestPart && !is_utf8(std::string_view(pending).substr(0, pending.size() - part))) ++part;
    const std::size_t whole = pending.size() - (part <= kLongestPart ? part : 0);
    pieces.push(pending.substr(0, whole));
    pending.erase(0, whole);
  }
  return pieces;
}

// Four digits keep the page small.
Report rounded(double value) { return std::stod(fmt::format("{:.3e}", std::abs(value) < 1e-30 ? 0 : value)); }

Report describe_lens(const std::vector<std::vector<LensCell>>& layers, std::set<TokenId>& named) {
  const auto describe = [&](const LensGuess& guess) {
    if (guess.rank == 0) return Report();
    named.insert(guess.id);
    return Report::list().push(guess.id).push(rounded(guess.probability)).push(guess.rank);
  };
  Report rows = Report::list();
  for (const std::vector<LensCell>& cells : layers) {
    Report row = Report::list();
    for (const LensCell& cell : cells) {
      Report likeliest = Report::list();
      for (const LensGuess& guess : cell.likeliest) likeliest.push(describe(guess));
      row.push(Report::record()
                   .add("top", std::move(likeliest))
                   .add("next", describe(cell.next))
                   .add("output", describe(cell.output))
                   .add("kl", rounded(cell.divergence)));
    }
    rows.push(std::move(row));
  }
  return rows;
}

// A weight is one byte, 255 times its square root, so that small ones keep their detail.
Report describe_pattern(const ModelGraph& model, const TapValues& pattern) {
  std::vector<std::byte> codes;
  for (std::size_t row = 0; row < pattern.heads * pattern.rows; ++row) {
    const float* weights = &pattern.values[row * pattern.width];
    for (std::size_t key = 0; key < keys_on_page(model, row % pattern.rows, pattern.rows); ++key)
      codes.push_back(static_cast<std::byte>(std::lround(255 * std::sqrt(weights[key]))));
  }
  return Report::record()
      .add("layer", std::stoi(pattern.name.substr(pattern.name.find('.') + 1)))
      .add("heads", pattern.heads)
      .add("weights", to_base64(codes));
}

Report describe_page(const Model& model, std::span<const TokenId> ids, const std::string& title, const Poll& poll) {
  const ModelGraph& graph = model.state().graph();
  const bool has_lens = graph.logits != kAbsent;
  std::vector<std::string> taps;
  if (has_lens) taps = {"blocks.0.hook_resid_pre", "blocks.*.hook_resid_post"};
  if (std::ranges::count(graph.taps, TapPart::kPattern, &Tap::part) != 0)
    taps.emplace_back("blocks.*.attn.hook_pattern");
  const std::vector<TapValues> values = activations(model, ids, taps, {}, poll);
  const auto residuals = std::span(values).first(has_lens ? graph.dimensions.layers + 1 : 0);

  std::set<TokenId> named(ids.begin(), ids.end());
  Report lens = has_lens ? describe_lens(logit_lens(model, ids, residuals, poll), named) : Report::list();
  Report attention = Report::list();
  for (const TapValues& pattern : std::span(values).subspan(residuals.size()))
    attention.push(describe_pattern(graph, pattern));
  Report labels = Report::list();
  for (const TokenId id : named) labels.push(Report::list().push(id).push(token_label(model, id)));
  return Report::record()
      .add("title", title.empty() ? graph.architecture : title)
      .add("weights", std::filesystem::path(graph.weights_name).filename().string())
      .add("layers", graph.dimensions.layers)
      .add("causal", !graph.encoder_only)
      .add("ids", Report::list(ids))
      .add("pieces", text_pieces(model, ids))
      .add("labels", std::move(labels))
      .add("lens", std::move(lens))
      .add("attention", std::move(attention));
}

// JSON has "<" only in strings. Without it, no text can end the element that holds the data, or open a comment there.
std::string without_markup(std::string_view json) {
  std::string text;
  text.reserve(json.size());
  for (const char letter : json) letter == '<' ? text += "\\u003c" : text += letter;
  return text;
}

}  // namespace

void require_lens_output(const std::filesystem::path& output) {
  require_own_or_absent(output, "strop lens", [](std::string_view start) {
    return start.find(R"(<meta name="generator" content="strop lens">)") != std::string_view::npos;
  });
  require_writable(output);
}

std::string lens_page(const Model& model, std::span<const TokenId> ids, const LensOptions& options, const Poll& poll) {
  const ModelGraph& graph = model.state().graph();
  if (graph.encoder) {
    fail("the lens shows one stack of layers, and {} is an encoder-decoder. Use model.activations and model.unembed",
         graph.architecture);
  }
  require_page_holds(graph, ids.size());
  if (!options.output.empty()) require_lens_output(options.output);
  std::string page =
      fmt::format(fmt::runtime(kLensHtml), fmt::arg("style", &kLensCss[0]), fmt::arg("script", &kLensJs[0]),
                  fmt::arg("data", without_markup(compact_json(describe_page(model, ids, options.title, poll)))));
  if (!options.output.empty()) write_atomically(options.output, page);
  return page;
}

}  // namespace strop
