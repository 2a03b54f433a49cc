#include "strop/capture.h"

#include <map>
#include <numeric>
#include <random>
#include <set>

#include "capture/row_pipeline.h"
#include "models/tap_names.h"
#include "support/testing.h"

namespace strop {
namespace {

const std::string kThreeLayers = std::string(STROP_TEST_DATA) + "/models/gpt2-options";

WindowSource source_of(std::vector<Window> windows) {
  return [windows = std::move(windows), next = std::size_t{0}](Window& window) mutable {
    if (next == windows.size()) return false;
    window = windows[next++];
    return true;
  };
}

std::map<std::string, std::size_t> calls_for(const std::string& tap) {
  Session session(open_model(kThreeLayers, {}), {.threads = 1});
  Profile profile;
  session.set_profile(&profile);
  TapRunner program(session, resolve_taps(session.model(), std::vector{tap}), 8);
  RowPipeline(program).run(source_of({{0, 0, {1, 2, 3}}}), {}, [](const store::Rows&) {}, {});
  std::map<std::string, std::size_t> calls;
  for (const Profile::Entry& entry : profile.entries) calls[entry.label] = entry.calls;
  return calls;
}

TEST(Capture, NothingAfterTheLastTapRuns) {
  using Calls = std::map<std::string, std::size_t>;
  EXPECT_EQ(calls_for("blocks.0.hook_resid_pre"), (Calls{{"embed", 2}, {"add", 1}}));
  EXPECT_EQ(calls_for("blocks.0.attn.hook_k"), (Calls{{"embed", 2}, {"add", 1}, {"attn.c_attn.k", 1}}));
  const Calls middle = calls_for("blocks.1.hook_resid_mid");
  EXPECT_EQ(middle.at("attention"), 2U);
  EXPECT_EQ(middle.at("cache write"), 2U);
  EXPECT_EQ(middle.at("mlp.c_fc"), 1U);
  EXPECT_FALSE(calls_for("blocks.2.hook_resid_post").contains("lm_head"));
}

TEST(Capture, UnembeddingABatchsLastBlockGivesItsLogits) {
  const Model model(kThreeLayers, {.threads = 1});
  const std::vector<std::vector<TokenId>> batch{{1, 2, 3}, {7}};
  const std::vector<std::string> taps{"blocks.2.hook_resid_post", "blocks.0.attn.hook_pattern"};
  const auto values = activations_batch(model, batch, taps);
  for (std::size_t i = 0; i < batch.size(); ++i) {
    std::vector<float> expected(batch[i].size() * model.vocab_size());
    std::vector<float> found(expected.size());
    model.logits(batch[i], expected);
    unembed(model, values[i][0].values, found);
    EXPECT_EQ(found, expected);
    EXPECT_EQ(values[i][1].width, batch[i].size());
    EXPECT_THROW(unembed(model, std::span(values[i][0].values).subspan(1), found), Error);
    EXPECT_THROW(unembed(model, values[i][0].values, std::span(found).subspan(1)), Error);
  }
  EXPECT_EQ(values[1][1].values, std::vector<float>(values[1][1].heads, 1));
}

TEST(Capture, BatchesHoldEveryTokenOnceAndKeepAWindowsCaches) {
  std::mt19937 random(0);
  std::vector<Window> windows;
  std::vector<TokenId> given;
  for (int number = 0; number < 500; ++number) {
    windows.push_back({number, 0, std::vector<TokenId>(1 + random() % (number % 50 < 40 ? 3 : 300))});
    for (TokenId& id : windows.back().ids) given.push_back(id = static_cast<TokenId>(given.size()));
  }
  Batcher batcher(source_of(windows), 100);
  std::vector<TokenId> batched;
  int last_length = 0;
  std::size_t batches = 0;
  for (WindowBatch batch; batcher.next(batch); ++batches) {
    EXPECT_LE(batch.tokens.size(), 100U);
    std::size_t row = 0;
    for (const Segment& segment : batch.segments) {
      EXPECT_TRUE(segment.position == 0 || (row == 0 && segment.position == last_length));
      EXPECT_EQ(batch.positions.at(row), segment.position);
      last_length = segment.length();
      row += segment.rows;
    }
    EXPECT_EQ(row, batch.tokens.size());
    batched.insert(batched.end(), batch.tokens.begin(), batch.tokens.end());
  }
  EXPECT_EQ(batched, given);
  EXPECT_LT(batches, windows.size() / 2);
}

TEST(Capture, AnAbandonedRunResumesWithoutRedoingWholeWindows) {
  const TempFolder folder;
  std::string corpus;
  for (int line = 0; line < 400; ++line) corpus += "[" + std::to_string(line % 60) + ",2,3,4,5,6,7]\n";
  CaptureOptions options{.input = folder.write("in.jsonl", corpus),
                         .output = folder.path() / "out",
                         .taps = {"h.*"},
                         .dtype = "f32",
                         .shard_rows = 100};
  int batches = 0;
  const auto give_up = [](const CaptureStatus& status) {
    if (status.done_rows > 2500) throw Error("abandoned");
  };
  EXPECT_TRUE(fails_with([&] { capture(kThreeLayers, options, {.threads = 1}, give_up); }, {"abandoned"}));
  const auto count = [&](const CaptureStatus& status) { batches += status.done_rows > status.resumed_rows ? 1 : 0; };
  const CaptureStatus status = capture(kThreeLayers, options, {.threads = 2}, count);
  EXPECT_GE(status.resumed_rows, 2000U);
  EXPECT_LE(batches, 4);

  const store::Reader reader(options.output);
  ASSERT_EQ(reader.rows(), 2800U);
  const std::vector<std::int64_t> rows{2793, 2794, 2795, 2796, 2797, 2798, 2799};
  std::vector<float> stored(rows.size() * reader.layout().taps[2].width);
  reader.read(2, rows, store::Dtype::kF32, std::as_writable_bytes(std::span(stored)));
  EXPECT_EQ(stored, activations(Model(kThreeLayers), std::vector{39, 2, 3, 4, 5, 6, 7}, options.taps).at(2).values);
}

DocumentSource documents_of(std::vector<CaptureDocument> documents) {
  return [documents = std::move(documents), next = std::size_t{0}](CaptureDocument& document) mutable {
    if (next == documents.size()) return false;
    document = documents[next++];
    return true;
  };
}

TEST(Capture, ALoadedModelTakesTextIdsAndMessagesFromItsCaller) {
  const TempFolder folder;
  std::filesystem::copy(std::string(STROP_TEST_DATA) + "/models/llama", folder.path());
  folder.write("chat_template.jinja", "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}");
  const Model model(folder.path().string());
  const std::vector<ChatMessage> messages{{.role = "user", .content = "a<|end|>"}};
  CaptureOptions options{.output = folder.path() / "out", .taps = {"layers.1"}};
  options.documents = documents_of({{.text = "the"}, {}, {.ids = {5, 6}}, {.messages = messages}});
  // The model is free between batches.
  const CaptureStatus status =
      capture(model, options, [&](const CaptureStatus&) { activations(model, std::vector{1}, options.taps); });

  std::vector<TokenId> expected = model.tokenizer().encode("the");
  expected.insert(expected.end(), {5, 6});
  for (const TokenId id : ChatTemplate(model.tokenizer()).encode(messages, false)) expected.push_back(id);
  std::vector<std::int64_t> rows(status.rows);
  std::iota(rows.begin(), rows.end(), 0);
  const store::Labels labels = store::Reader(options.output).labels(rows);
  EXPECT_EQ(labels.tokens, expected);
  EXPECT_EQ(labels.documents.back(), 3);

  const auto refuses = [&](CaptureDocument document, const char* words) {
    options.documents = documents_of({std::move(document)});
    return fails_with([&] { capture(model, options); }, {words});
  };
  EXPECT_TRUE(refuses({.ids = {-1}}, "document 0 has the token id -1"));
  EXPECT_TRUE(refuses({.text = "a", .ids = {1}}, "more than one"));
  EXPECT_TRUE(refuses({.text = "\xFF"}, "document 0"));
  options.input = "corpus.txt";
  EXPECT_TRUE(refuses({.text = "a"}, "not both"));
}

}  // namespace
}  // namespace strop
