#include "text/text_file.h"

#include <unistd.h>

#include "support/testing.h"

namespace strop {
namespace {

using namespace std::string_view_literals;

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

std::string text_of(std::string_view bytes) { return read_text(TempFolder().write("in.txt", bytes)); }

TEST(TextFile, EveryAcceptedFormGivesTheCleanText) {
  const std::string clean = "Größe\n\n日本 🔬\n";
  EXPECT_EQ(text_of(clean), clean);
  EXPECT_EQ(text_of("\uFEFFGröße\r\n\r\n日本 🔬\r\n"), clean);
  EXPECT_EQ(text_of(utf16(u"\uFEFFGröße\r\n\r\n日本 🔬\r\n", false)), clean);
  EXPECT_EQ(text_of(utf16(u"\uFEFFGröße\n\n日本 🔬\n", true)), clean);
  EXPECT_EQ(text_of(""), "");
  EXPECT_EQ(text_of("\xFF\xFE"), "");
  EXPECT_EQ(text_of("a\rb\r"), "a\nb\n");
  EXPECT_EQ(text_of("a\rb\nc\r"), "a\rb\nc\r");
  EXPECT_EQ(text_of("\xFF\xFE\0\0x\0\0\0"sv), "x");
}

TEST(TextFile, LineEndsCanBeKept) {
  const TempFolder folder;
  EXPECT_EQ(read_text(folder.write("in.srt", utf16(u"\uFEFFa\r\nb\rc\n\r", true)), LineEnds::kKeep), "a\r\nb\rc\n\r");
}

TEST(TextFile, OtherEncodingsAreRefusedWithTheLine) {
  EXPECT_TRUE(fails_with([] { text_of("one\r\ntwo\ncaf\xE9\n"); }, {"in.txt", "line 3", "not UTF-8", "iconv"}));
  EXPECT_TRUE(fails_with([] { text_of(utf16(u"one\ntwo", false)); }, {"line 1", "UTF-16 with no byte-order mark"}));
  EXPECT_TRUE(fails_with([] { text_of(utf16(u"\uFEFFone\nt\xD800o", true)); }, {"line 2", "not UTF-16"}));
  EXPECT_TRUE(fails_with([] { text_of(utf16(u"\uFEFFone", false) + "x"); }, {"line 1", "not UTF-16"}));
  EXPECT_TRUE(fails_with([] { text_of("one\ncaf\xC3"); }, {"line 2", "not UTF-8"}));
}

TEST(TextFile, ExplainsWhatCannotBeRead) {
  const TempFolder folder;
  EXPECT_TRUE(fails_with([&] { read_text(folder.path() / "none.txt"); }, {"none.txt", "No such file"}));
  EXPECT_TRUE(fails_with([&] { read_text(folder.path()); }, {"Is a directory"}));
}

TEST(TextFile, ReadsAPipeOnStandardInput) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  ASSERT_EQ(write(ends[1], "a\r\nb", 4), 4);
  close(ends[1]);
  const int original = dup(STDIN_FILENO);
  dup2(ends[0], STDIN_FILENO);
  EXPECT_EQ(read_text("-"), "a\nb");
  dup2(original, STDIN_FILENO);
  close(original);
  close(ends[0]);
}

// Files are read in blocks of 64 KiB.
TEST(TextFile, CharactersAndLineEndsMayStraddleBlocks) {
  for (std::size_t shift = 0; shift < 12; ++shift) {
    const std::string start(65526 + shift, 'a');
    EXPECT_EQ(text_of(start + "🔬\r\né"), start + "🔬\né");
    const std::u16string units = u"\uFEFF" + std::u16string(32760 + shift, u'a') + u"🔬\r\né";
    EXPECT_EQ(text_of(utf16(units, shift % 2 == 0)), std::string(32760 + shift, 'a') + "🔬\né");
  }
  EXPECT_TRUE(fails_with([] { text_of(std::string(200'000, '\n') + "\xE9"); }, {"line 200001", "not UTF-8"}));
}

TEST(TextFile, LinesSkipBlanksAndKeepTheirNumbers) {
  const TempFolder folder;
  const std::string longer(200'000, 'x');
  LineReader lines(folder.write("in.txt", "\uFEFFone\r\n \t\n\n" + longer + "\n two\rlast"));
  EXPECT_EQ(lines.next_filled_line(), "one");
  EXPECT_EQ(lines.next_filled_line(), longer);
  EXPECT_TRUE(lines.place().ends_with("in.txt: line 4"));
  EXPECT_EQ(lines.next_filled_line(), " two");
  EXPECT_EQ(lines.next_filled_line(), "last");
  EXPECT_EQ(lines.next_filled_line(), std::nullopt);
  EXPECT_EQ(lines.next_filled_line(), std::nullopt);
}

TEST(TextFile, ALineFromAPipeDoesNotWaitForTheNext) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  ASSERT_EQ(write(ends[1], "a\n\nb", 4), 4);
  LineReader lines("/dev/fd/" + std::to_string(ends[0]));
  EXPECT_EQ(lines.next_line(), "a");
  EXPECT_EQ(lines.ahead(), "\nb");
  EXPECT_EQ(lines.next_line(), "");
  close(ends[1]);
  EXPECT_EQ(lines.next_line(), "b");
  close(ends[0]);
}

}  // namespace
}  // namespace strop
