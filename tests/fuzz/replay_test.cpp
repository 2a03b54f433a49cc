#include "base/mapped_file.h"
#include "fuzz/trial.h"
#include "support/testing.h"

namespace strop::fuzz {
namespace {

class FuzzReplay : public testing::TestWithParam<const char*> {};

// An input with a section "error" must be refused in those words. Any other must pass every step of its target.
TEST_P(FuzzReplay, GivesTheRecordedOutcome) {
  const Target* target = find_target(GetParam());
  ASSERT_NE(target, nullptr);
  int accepted = 0;
  for (const auto& entry : std::filesystem::directory_iterator(test_data("fuzz") / target->name)) {
    SCOPED_TRACE(entry.path().string());
    const MappedFile file(entry.path());
    const TempFolder scratch;
    const std::string error = target->run(file.text(), test_data(""), scratch.path() / "trial").value_or("");
    const std::string expected = Bundle::parse(file.text()).get("error");
    EXPECT_TRUE(expected.empty() ? error.empty() : error.find(expected) != std::string::npos) << "got: " << error;
    accepted += error.empty() ? 1 : 0;
  }
  EXPECT_GT(accepted, 0) << "without an input that passes, the target may have stopped reaching its parser";
}

TEST_P(FuzzReplay, SurvivesEachSectionEmptiedOrCutShort) {
  const Target* target = find_target(GetParam());
  const TempFolder scratch;
  for (const auto& entry : std::filesystem::directory_iterator(test_data("fuzz") / target->name)) {
    const Bundle whole = Bundle::parse(MappedFile(entry.path()).text());
    for (std::size_t index = 0; index < whole.sections.size(); ++index) {
      for (const std::size_t size : {std::size_t{0}, whole.sections[index].content.size() / 2}) {
        Bundle cut = whole;
        cut.sections[index].content.resize(size);
        EXPECT_NO_THROW(target->run(cut.text(), test_data(""), scratch.path() / "trial")) << cut.text();
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, FuzzReplay,
                         testing::Values("safetensors", "config", "quantized", "tokenizer", "template", "policy",
                                         "tuning", "store", "request", "document", "grammar", "reply", "gguf"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace strop::fuzz
