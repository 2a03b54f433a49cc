#include "translate/translation_job.h"

#include <algorithm>
#include <map>
#include <random>
#include <sstream>
#include <utility>

#include "support/testing.h"

namespace strop {
namespace {

// A token for each byte. Like T5's vocabulary, it cannot spell most characters outside ASCII.
class ByteCodec : public TextCodec {
 public:
  Source encode_source(const MixedText& text, const TranslateOptions& /*options*/) const override {
    return {{text.bytes().begin(), text.bytes().end()}};
  }
  std::string decode(std::span<const TokenId> ids) const override { return {ids.begin(), ids.end()}; }
  bool can_spell(std::string_view text) const override {
    return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~' && c != '<'; });
  }
  Languages languages() const override { return {}; }
  const Tokenizer& tokenizer() const override { return tokenizer_; }

 private:
  Tokenizer tokenizer_{test_data("translation_tokenizers/bart").string()};
};

std::string shouted(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

using Sources = std::vector<std::string>;

// The model is a script, which by default translates into capitals.
class ScriptedJob : public testing::Test {
 protected:
  Translation translated(const std::string& text, const std::vector<ProtectedSpan>& spans = {}) {
    seen.clear();
    const TranslationModel model{.codec = codec, .source_positions = 512, .search = [&](auto settings, auto requests) {
                                   return answer(settings, requests);
                                 }};
    const Poll poll;
    TranslationJob job(model, options, poll);
    job.add(text, spans);
    return job.run().front();
  }

  std::vector<SearchResult> answer(const SearchSettings& settings, const std::vector<SearchRequest>& requests) {
    bans_repeats = settings.no_repeat_ngram > 0;
    std::vector<SearchResult> results;
    for (const SearchRequest& request : requests) {
      const std::string output = script(seen.emplace_back(codec.decode(request.source)));
      SearchResult& result = results.emplace_back(SearchResult{{output.begin(), output.end()}, FinishReason::kStop});
      if (std::ssize(output) < request.max_tokens) continue;
      result.ids.resize(request.max_tokens);
      result.finish_reason = FinishReason::kLength;
    }
    return results;
  }

  // The script's answers to these sources. It shouts the others.
  void answers(const std::map<std::string, std::string>& known) {
    script = [known](const std::string& source) { return known.contains(source) ? known.at(source) : shouted(source); };
  }

  ByteCodec codec;
  TranslateOptions options;
  std::function<std::string(const std::string&)> script = shouted;
  bool bans_repeats = false;
  Sources seen;
};

const Sources kUsualSpans = {"{0}",
                             "{name}",
                             "{}",
                             "{{count}}",
                             "${user}",
                             "{n, plural, one {# item} other {# items}}",
                             "%s",
                             "%1$s",
                             "%(name)d",
                             "%.2f",
                             "%user_name%",
                             "%1",
                             "$player",
                             "<br/>",
                             "<a href=\"x>y\">",
                             "</font>",
                             "<0>",
                             "<!-- a note -->",
                             "[color=red]",
                             "[/b]",
                             "{\\an8\\pos(1,2)}",
                             "\\n",
                             "\\c[2]",
                             "\\v[10]",
                             "\\u2014",
                             "\x1B[1;31m",
                             "&nbsp;",
                             "&#x1f600;",
                             "caf&eacute;s",
                             "https://a.org/b_(c)?lang=en&d=1#e",
                             "www.a.example/b",
                             "ann.lee+x@mail.example.org",
                             "@ann",
                             "config.json",
                             "c_d",
                             "C:\\users\\new",
                             "/usr/bin",
                             "`ls -l`",
                             ":smile:",
                             "👩‍👩‍👧",
                             "🇩🇪",
                             "v1.2.3",
                             "1,234.56",
                             "Łukasz",
                             "¥1,500",
                             "<",
                             "日本"};

TEST_F(ScriptedJob, HidesEachKindOfSpanWhole) {
  for (const std::string& span : kUsualSpans) {
    EXPECT_EQ(translated("one " + span + " two.").text, "ONE " + span + " TWO.");
    EXPECT_EQ(seen, Sources{"one ZX1 two."}) << span;
  }
}

TEST_F(ScriptedJob, LeavesProseAlone) {
  for (const std::string line : {"It is 50% off, or 20%off, at M&S for $5.", "Use and/or [laughs] (see: this) 3 > 2.",
                                 "At 10:15 on 3-4 May, 7.5 of 3,000,000 came, e.g. #1."}) {
    EXPECT_EQ(translated(line).text, shouted(line));
    EXPECT_EQ(seen, Sources{line});
  }
}

TEST_F(ScriptedJob, GetsThroughMarkupThatNeverEnds) {
  std::string words;
  for (int i = 0; i < 30; ++i) words += " and_so-on.and/on";
  for (const std::string start : {"<a", "<a b=\"", "<!--", "{", "{{{", "{\\", "[color=", "`", "%", "a@", "www.", ":"}) {
    for (const std::string& rest : {words, std::string("Donaudampfschifffahrtsgesellschaftskapitaen said so")}) {
      EXPECT_TRUE(shouted(translated(start + rest).text).starts_with(shouted(start))) << start;
    }
  }
}

TEST_F(ScriptedJob, SendsOnlyTheSentences) {
  EXPECT_EQ(translated("  {\\an8}<i>♪ la la ♪</i>\tthanks :) bye 😀 Go\\nOn.  See www.a.org. \r\n").text,
            "  {\\an8}<i>♪ LA LA ♪</i>\tTHANKS :) BYE 😀 GO\\nON.  SEE www.a.org. \r\n");
  EXPECT_EQ(seen, (Sources{"la la", "thanks", "bye", "Go", "On.", "See ZX1."}));
  for (const std::string line : {"", " \t", "😀", "こんにちは", "{0}: {1}", "12.5 - 3!"}) {
    EXPECT_EQ(translated(line).text, line);
    EXPECT_EQ(seen, Sources{});
  }
}

TEST_F(ScriptedJob, RestoresTheSpacesAroundMarkup) {
  answers({{"The ZX1 kind ZX2, a ZX3 b.", "Die ZX1-Art ZX2, a ZX3 b."}});
  EXPECT_EQ(translated("The <b>kind</b>, a\\nb.").text, "Die <b>Art</b>, a\\nb.");
}

TEST_F(ScriptedJob, EscapesApostrophesAsTheSourceDoes) {
  answers({{"It's late", "C'est l'heure"}});
  EXPECT_EQ(translated("It\\'s late").text, "C\\'est l\\'heure");
}

TEST_F(ScriptedJob, LetsOnlyNamedPlaceholdersChangePlaces) {
  answers({{"a ZX1 b ZX2 c", "A ZX2 B ZX1 C"}});
  EXPECT_EQ(translated("a {0} b {1} c").text, "A {1} B {0} C");
  EXPECT_EQ(translated("a %s b %d c").text, "A %s B %d C");
  EXPECT_EQ(translated("a <i> b </i> c").text, "A <i> B </i> C");
  EXPECT_EQ(seen, (Sources{"a ZX1 b ZX2 c", "a 101 b 102 c"}));
}

TEST_F(ScriptedJob, TranslatesThePiecesApartWhenAStandInIsLost) {
  answers({{"Hi ZX1, go", "HI, GO"}, {"Hi 101, go", "HI 101 101, GO"}, {"Hi", "HI."}});
  EXPECT_EQ(translated("Hi {0}, go").text, "HI {0}, GO");
  EXPECT_EQ(seen, (Sources{"Hi ZX1, go", "Hi 101, go", "Hi", "go"}));
}

TEST_F(ScriptedJob, KeepsWordsInsideTheirTags) {
  answers({{"Click ZX1 here", "CLICK HERE ZX1"}, {"a ZX1 red ZX2 car", "une auto ZX1 rouge ZX2"}, {"Hi ZX1", "ZX1"}});
  EXPECT_EQ(translated("a <b>red</b> car").text, "une auto <b>rouge</b>");
  EXPECT_EQ(translated("Hi {0}").text, "HI {0}");
  EXPECT_EQ(translated("Click <a>here</a>").text, "CLICK <a>HERE</a>");
}

TEST_F(ScriptedJob, AvoidsAStandInThatTheSourceHolds) {
  EXPECT_EQ(translated("a ZX1 for {0}").text, "A ZX1 FOR {0}");
  EXPECT_EQ(seen, Sources{"a ZX1 for ZX2"});
}

TEST_F(ScriptedJob, HidesANumberOnlyIfItsDigitsChange) {
  answers({{"pay 3,000.", "PAY 3 000."}, {"pay $1,234.", "PAY 1.224 $."}});
  EXPECT_EQ(translated("pay 3,000.").text, "PAY 3 000.");
  EXPECT_EQ(translated("pay $1,234.").text, "PAY $1,234.");
}

TEST_F(ScriptedJob, SplitsAtADoubtfulStopIfTheOutputLacksSomething) {
  answers({{"Well... we should leave now", "WELL..."}, {"He said no. 20 left.", "THE HOTEL IS QUIET."}});
  EXPECT_EQ(translated("Well... we should leave now").text, "WELL... WE SHOULD LEAVE NOW");
  EXPECT_EQ(translated("He said no. 20 left.").text, "HE SAID NO. 20 LEFT.");
}

TEST_F(ScriptedJob, TriesALoopAgainInHalvesAndThenWithABan) {
  const std::string line = "one two, three four";
  const std::string loop(100, 'o');
  script = [&](const std::string& source) { return bans_repeats ? shouted(source) : loop.substr(0, 20); };
  EXPECT_EQ(translated(line).text, shouted(line));
  answers({{line, loop}});
  const Translation halved = translated(line);
  EXPECT_EQ(seen, (Sources{line, "one two,", "three four"}));
  EXPECT_EQ(halved.text, shouted(line));
  EXPECT_EQ(halved.finish_reason, FinishReason::kStop);
  EXPECT_EQ(halved.incomplete_sentences, 0);
}

TEST_F(ScriptedJob, CountsWhatItCannotCarry) {
  answers({{"Loop.", std::string(100, 'o')}, {"Lost.", ""}, {"Oil.", "\uFFFDl."}});
  const Translation result = translated("Loop. Lost. Oil.");
  EXPECT_EQ(result.text, std::string(25, 'o') + " Lost. \uFFFDl.");
  EXPECT_EQ(result.finish_reason, FinishReason::kLength);
  EXPECT_EQ(result.incomplete_sentences, 2);
  EXPECT_EQ(result.unknown_characters, 1);
}

TEST_F(ScriptedJob, HonoursTheCallersCap) {
  options.max_tokens = 5;
  EXPECT_EQ(translated("one two three four").text, "ONE T");
  EXPECT_EQ(seen.size(), 1);
}

TEST_F(ScriptedJob, AppliesTheLongestTermToWholeWordsOutsideOtherSpans) {
  options.glossary = {{"lord", "Herr"}, {"dark lord", "Fürst"}, {"魔王", "Demon King"}};
  options.protect = {"id\\d+", "z*"};
  EXPECT_EQ(translated("the dark lord, a lord, lords, id7 at a.org/lord 大魔王").text,
            "THE Fürst, A Herr, LORDS, id7 AT a.org/lord 大Demon King");
}

TEST_F(ScriptedJob, FindsATermHoweverItsAccentsAndSpacesWereTyped) {
  options.glossary = {{"the\u00A0cafe\u0301", "Bar"}};
  EXPECT_EQ(translated("in the café or the cafe\u0301").text, "IN Bar OR Bar");
}

TEST_F(ScriptedJob, SaysWhereTheCallersSpansWent) {
  using enum ProtectedSpan::Kind;
  answers({{"see ZX1 or ZX2 now ZX3 too", "ZX2 JETZT ZX3 oder ZX1 sehen"}});
  const Translation result =
      translated("see a\nb or *now* too", {{4, 7, kWord}, {11, 12, kOpening}, {15, 16, kClosing}});
  ASSERT_EQ(result.text, "*JETZT* oder a\nb sehen");
  EXPECT_EQ(result.spans[0].begin, 13);
  EXPECT_EQ(result.spans[0].end, 16);
  EXPECT_EQ(result.spans[1].begin, 0);
  EXPECT_EQ(result.spans[2].begin, 6);
}

// The model drops, doubles and swaps words, loops, and says nothing.
TEST_F(ScriptedJob, EverySpanComesBackOnceWhateverTheModelDoes) {
  std::mt19937 random(1);
  script = [&](const std::string& source) {
    Sources words;
    std::istringstream stream(shouted(source));
    for (std::string word; stream >> word;) words.insert(words.end(), random() % 8 != 0 ? 1 : random() % 3, word);
    if (random() % 4 == 0) std::ranges::shuffle(words, random);
    std::string output;
    for (const std::string& word : words) output += word + ' ';
    return random() % 10 == 0 ? std::string(random() % 2 * 900, 'O') : output;
  };
  const Sources fillers = {" one ", " two. ", " Three, ", "four", " ", "\t", "\n", "(", "é", " 😀 ", " 1.5 ", "。"};
  for (int round = 0; round < 400; ++round) {
    std::string text;
    std::vector<ProtectedSpan> spans;
    for (int i = 0; i < round % 40; ++i) {
      text += fillers[random() % fillers.size()];
      if (random() % 2 == 0) continue;
      const std::string span = "|" + std::to_string(i) + kUsualSpans[random() % kUsualSpans.size()] + "|";
      spans.push_back({text.size(), text.size() + span.size(), static_cast<ProtectedSpan::Kind>(random() % 4)});
      text += span;
    }
    const Translation result = translated(text, spans);
    ASSERT_EQ(std::ranges::count(result.text, '\n'), std::ranges::count(text, '\n')) << text;
    ASSERT_EQ(std::ranges::count(result.text, '|'), 2 * spans.size()) << text;
    std::size_t ordered_until = 0;
    for (std::size_t i = 0; i < spans.size(); ++i) {
      const ProtectedSpan& placed = result.spans[i];
      ASSERT_EQ(result.text.substr(placed.begin, placed.end - placed.begin),
                text.substr(spans[i].begin, spans[i].end - spans[i].begin));
      if (placed.kind == ProtectedSpan::Kind::kWord) continue;
      ASSERT_LE(std::exchange(ordered_until, placed.end), placed.begin) << text;
    }
  }
}

}  // namespace
}  // namespace strop
