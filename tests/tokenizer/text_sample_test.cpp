#include "tokenizer/text_sample.h"

#include "support/testing.h"
#include "text/document_reader.h"
#include "text/utf8.h"

namespace strop {
namespace {

constexpr std::size_t kStretch = 1U << 16;

// Blocks of the file end inside characters, and within runs of newlines.
std::string uneven_text() {
  std::string text;
  for (int i = 0; i < 30'000; ++i) text += "日本語";
  return text + std::string(3 * kStretch, '\n') + "end" + std::string(2 * kStretch, '\n');
}

TEST(TextSample, OfASmallFileIsAllOfIt) {
  const TempFolder folder;
  const std::string long_line = '"' + std::string(3 * kStretch, 'x') + "\"\n";
  for (const std::string path :
       {folder.write("a.txt", uneven_text()), folder.write("empty.txt", ""), folder.write("ids.jsonl", "[1, 2]\n[3]\n"),
        folder.write("a.jsonl", "\"a\"\n\"\"\n" + long_line + "{\"text\": \"b\\n\"}\n")}) {
    EXPECT_TRUE(read_sample(path, {}, 1U << 20) == read_documents(path)) << path;
    EXPECT_TRUE(read_opening(path, {}, 1U << 20) == read_documents(path)) << path;
  }
}

TEST(TextSample, OfALargeFileIsSpreadOverIt) {
  const TempFolder folder;
  std::string text;
  for (char letter = 'a'; letter <= 'z'; ++letter) text.append(kStretch, letter);
  std::string letters;
  for (const Document& stretch : read_sample(folder.write("a.txt", text), {}, 8 * kStretch)) {
    EXPECT_TRUE(stretch.text == std::string(kStretch, stretch.text[0]));
    letters += stretch.text[0];
  }
  EXPECT_EQ(letters, "aeimquy");
  for (const Document& stretch : read_sample(folder.write("b.txt", uneven_text()), {}, 4 * kStretch))
    EXPECT_TRUE(is_utf8(stretch.text));
}

TEST(TextSample, AnOpeningLeavesTheRestUnread) {
  const TempFolder folder;
  EXPECT_EQ(read_opening(folder.write("a.txt", uneven_text() + "\xFF"), {}, 4), std::vector<Document>{{"日本"}});
  EXPECT_EQ(read_opening(folder.write("a.jsonl", "\"one\"\n\"two\"\nbroken"), {}, sizeof(std::string) + 5),
            (std::vector<Document>{{"one"}, {"tw"}}));
}

}  // namespace
}  // namespace strop
