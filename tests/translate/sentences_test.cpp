#include "translate/sentences.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "text/unicode.h"
#include "text/utf8.h"

namespace strop {
namespace {

std::string with_bars(const std::vector<std::string_view>& parts) {
  std::string text;
  for (const std::string_view part : parts) text += (text.empty() ? "" : "|") + std::string(part);
  return text;
}

// In `marked`, a bar stands where the text is to be split.
void expect_parts(std::vector<std::string_view> (*split)(std::string_view), std::string marked) {
  std::string text = marked;
  std::erase(text, '|');
  for (std::size_t bar = 0; (bar = marked.find("| ")) != std::string::npos;) marked.erase(bar + 1, 1);
  EXPECT_EQ(with_bars(split(text)), marked);
}

TEST(Sentences, SplitsWhereASentenceSurelyEnds) {
  for (const char* marked : {
           "It rains.| We stay in!|  Do you mind?| 3 of us do.",
           "He said \"Go.\"| Then he left.| (Nobody came.)| \"Why?\"| \"Because.\"",
           "It cost $3.50.| They left the U.S.| He was 25.| It was 2018.| Prices rose.",
           "I can't.| Bob works at the BBC.| Ask him.",
           "The meeting is over.| 20 people stayed.| $5 is enough.",
           "yes.| no.| maybe so.| i think so!| really?| ok",
           "- Hi.| - Hello.",
           "Hola.| ¿Qué tal?| ¡Bien!",
           "Я дома.| Ты где?",
           "Il a dit : « Non. »| Puis il est parti.",
           "雨だ。|帰ろう！|本当？|えっ!?|ウソ",
           "「行くぞ。」|「待って！」",
           "他说：“走吧。”|然后离开了。|“为什么？”",
           "비가 온다.| 집에 가자.",
           "बारिश हो रही है।| घर चलो।",
       }) {
    expect_parts(split_sentences, marked);
  }
}

TEST(Sentences, KeepsDoubtfulPlacesTogether) {
  for (const char* whole : {
           "Mr. Smith, Mrs. Jones, Capt. Lee and Sen. Ray met Dr. Who in St. Louis at 9 a.m. Eastern on Oct. 2.",
           "J. R. R. Tolkien and John F. Kennedy, Ph.D. Candidates, vs. The U.S. Army",
           "It is 3.14 at example.com/a?B=1, see No. 5 etc. and so on.",
           "Am 3. Oktober kam z. B. Prof. Weber.",
           "It takes approx. ten min. or 5 hrs. at Apt. 4, as Lee et al. say on pp. 3 and 4 of vol. 2.",
           "\"Really?\" he asked.",
           "1. The first point",
           "\"Really?\" Tom asked.",
           "She said \"Stop. Wait here. Please\" and left.",
           "Yahoo! is big... Very big . . . Huge",
           "「行け！」と彼は言った。",
           "「雨だ。帰ろう。」と言った。",
           "えっ！と思ったが３．５倍だった。",
           "Yahoo!ニュース",
           "好き！♥",
       }) {
    expect_parts(split_sentences, whole);
  }
}

TEST(Sentences, SplitsEagerlyAtAllButTitlesAndInitials) {
  expect_parts(split_sentences_eagerly, "Mr. J. Lee said \"Stop.| Wait\" twice...| He said no.| 20 left.");
}

TEST(Sentences, SplitsInsideALongOrUnclosedQuotation) {
  expect_parts(split_sentences, "\"It rains.| We stay in.");
  std::string speech = "\"It rains.";
  for (int i = 0; i < 30; ++i) speech += "| We stay in.";
  expect_parts(split_sentences, speech + "\"");
}

TEST(Sentences, HalvesAtTheStrongestBoundaryNearTheMiddle) {
  for (const char* marked :
       {"one two three;| four, five six seven", "one two three four,| five six", "a, one two three| four five six",
        "worth 1,000,000| or so", "雨が降って、|家に帰ることにした", "abc|def", "e\u0301|e\u0301e", "e|\u0301", "雨"}) {
    expect_parts(halve_sentence, marked);
  }
}

TEST(Sentences, LeaveOutOnlyWhitespace) {
  const std::vector<std::string> pieces = {" ", " ",  "\u3000", ".", "!",  "。", "\"", "「", "」",    "»",
                                           "“", "Mr", "The",    "a", "雨", "3",  "(",  "-",  "\u0301"};
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    for (int i = round % 14; i > 0; --i) text += pieces[random() % pieces.size()];
    for (const auto split : {split_sentences, split_sentences_eagerly, halve_sentence}) {
      std::size_t position = 0;
      for (const std::string_view part : split(text)) {
        ASSERT_TRUE(!part.empty() && is_utf8(part)) << text;
        ASSERT_EQ(part.data(), text.data() + skip_whitespace(text, position)) << text;
        position = part.data() + part.size() - text.data();
      }
      ASSERT_EQ(skip_whitespace(text, position), text.size()) << text;
    }
  }
}

}  // namespace
}  // namespace strop
