#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>

#include "strop/error.h"
#include "support/stand_in_translator.h"
#include "translate/document_readers.h"

namespace strop::documents {
namespace {

using enum DocumentFormat;

std::string capitals(std::string text) {
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return text;
}

std::string in_capitals(DocumentFormat format, const std::string& source) {
  return ParsedDocument(source, format, "file").translate(rewriting(capitals)).text;
}

DocumentTranslation answered(DocumentFormat format, const std::string& source, const std::string& answer) {
  return ParsedDocument(source, format, "file").translate(rewriting([&](const std::string&) { return answer; }));
}

using Texts = std::vector<std::string>;

Texts passages_of(DocumentFormat format, const std::string& source) {
  const ParsedDocument document(source, format, "file");
  Texts texts;
  for (const Passage& passage : document.passages()) texts.push_back(passage.source.text);
  return texts;
}

std::string refusal_of(DocumentFormat format, const std::string& source) {
  try {
    passages_of(format, source);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

const std::string kCue = "1\n00:00:01,000 --> 00:00:02,000\n";
const std::string kVttCue = "WEBVTT\n\n00:01.000 --> 00:02.000\n";
const std::string kEvent = "[Events]\nDialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,";

TEST(Subtitles, ASentenceRunsOverLinesButNotOverSpeakers) {
  EXPECT_EQ(passages_of(kSrt, kCue + "We should go\nbefore dark."), Texts{"We should go before dark."});
  EXPECT_EQ(passages_of(kSrt, kCue + "{\\an8}<i>We should go</i>\n<i>now.</i>"), Texts{"We should go now."});
  EXPECT_EQ(passages_of(kSrt, kCue + "It is late.\nWe should go."), (Texts{"It is late.", "We should go."}));
  EXPECT_EQ(passages_of(kSrt, kCue + "- Well\n<i>- I said\nno</i>"), (Texts{"Well", "I said no"}));
  EXPECT_EQ(passages_of(kSrt, kCue + "♪ la la ♪\n♪ so long ♪"), (Texts{"la la", "so long"}));
  EXPECT_EQ(passages_of(kSrt, kCue + "[sighs]\nfine\nMARY: and you"), (Texts{"[sighs]", "fine", "and you"}));
  EXPECT_EQ(passages_of(kSrt, kCue + "今日は\n晴れです"), Texts{"今日は晴れです"});
  EXPECT_EQ(passages_of(kWebVtt, kVttCue + "<v A>well\n<v B>no"), (Texts{"well", "no"}));
  EXPECT_EQ(passages_of(kAss, kEvent + "Yes, we go\\Nhome{\\p1}m 0 0 l 1 1"), Texts{"Yes, we go home"});
}

TEST(Subtitles, LinesAreBrokenAgain) {
  EXPECT_EQ(answered(kSrt, kCue + "aaa bbb\nccc ddd\n", "Wir sollten gehen, bevor es dunkel wird").text,
            kCue + "Wir sollten gehen,\nbevor es dunkel wird\n");
  EXPECT_EQ(answered(kSrt, kCue + "<i>aa</i>\n<i>bb</i>", "eins zwei").text, kCue + "<i>eins</i>\n<i>zwei</i>");
  EXPECT_EQ(answered(kSrt, kCue + "aa\nbb", "今日は晴れ").text, kCue + "今日\nは晴れ");
  EXPECT_EQ(answered(kSrt, kCue + "Thank\nyou", "Danke").text, kCue + "Danke");
  EXPECT_EQ(answered(kSrt, kCue + "aa\nbb", "eins - 2").text, kCue + "eins - 2");
  EXPECT_EQ(answered(kAss, kEvent + "aa\\Nbb", "eins zwei").text, kEvent + "eins\\Nzwei");
}

TEST(Subtitles, AOneWordTranslationKeepsTheTagsOfBothLines) {
  EXPECT_EQ(answered(kSrt, kCue + "<i>Thank</i>\n<i>you</i>", "Danke").text, kCue + "<i>Danke</i><i></i>");
}

TEST(Subtitles, LooseFilesAreRead) {
  EXPECT_EQ(in_capitals(kSrt, "\n0:0:1.5 --> 0:0:2.5\na\n\nb\n2\n00:00:03,000-->00:00:04,000 \n\n" + kCue + "42\n"),
            "\n0:0:1.5 --> 0:0:2.5\nA\n\nB\n2\n00:00:03,000-->00:00:04,000 \n\n" + kCue + "42\n");
  EXPECT_EQ(in_capitals(kSrt, kCue + "a < b {0} --> c"), kCue + "A < B {0} --> C");
  EXPECT_EQ(in_capitals(kWebVtt, kVttCue + "a\n \nname\n00:03.000 --> 00:04.000\nb"),
            kVttCue + "A\n \nname\n00:03.000 --> 00:04.000\nB");
}

TEST(Markdown, LinksFollowTheirHeadings) {
  const std::string links =
      "[1](#set-up) [2](#Set-Up-1) [3](<#caf%C3%A9--x_y> \"t\") [4][r] <a href='#set-up'>5</a>\n\n";
  const std::string kept = "[6](b.md#set-up) [7](#none) [8](#own) `[9](#set-up)`\n\n";
  EXPECT_EQ(answered(kMarkdown,
                     links + kept +
                         "# Set up!\n\nSet up\n---\n\n# Café & `x_y`\n\n# Own\n\n<a id=own></a>\n\n[r]: #set-up-1\n",
                     "Größe 2?")
                .text,
            "[1](#größe-2) [2](#größe-2-1) [3](<#größe-2x_y> \"t\") [4][r] <a href='#größe-2'>5</a>\n\n" + kept +
                "# Größe 2?\n\nGröße 2?\n---\n\n# Größe 2?`x_y`\n\n# Größe 2?\n\n<a id=own></a>\n\n[r]: #größe-2-1\n");
}

TEST(Html, ThePageDeclaresItsNewLanguage) {
  const std::string kept = "<q lang=fr>b</q><pre lang=en-GB>c</pre><!-- <html lang=en-GB> --><i lang>d</i>";
  const std::string page = "<html LANG = 'en-GB' xml:lang=\"en-GB\"><p lang=en-gb>a</p>" + kept;
  EXPECT_EQ(with_declared_language(page, "German"), "<html LANG = 'de' xml:lang=\"de\"><p lang=de>a</p>" + kept);
  EXPECT_EQ(with_declared_language("<body lang=en>", "ace_Latn"), "<body lang=ace-Latn>");
  EXPECT_EQ(with_declared_language(page, ""), page);
  EXPECT_EQ(with_declared_language(page, "xx'><b>"), page);
}

TEST(Documents, DamageIsReportedWithItsLine) {
  const auto starts = [](const std::string& message, const char* start) { return message.starts_with(start); };
  EXPECT_PRED2(starts, refusal_of(kSrt, "Hello\n"), "file: line 1 should be a cue's times");
  EXPECT_PRED2(starts, refusal_of(kSrt, kCue + "a\n\n2\n00:00:03,000 -> 00:00:04,000\nb"), "file: line 6 should be");
  EXPECT_PRED2(starts, refusal_of(kSrt, kCue + "a\n00:00:03,000 --> 00:0"), "file: line 4 should be");
  EXPECT_PRED2(starts, refusal_of(kSrt, kCue + "a\n\n2\n"), "file: line 5 starts a cue that has no times");
  EXPECT_PRED2(starts, refusal_of(kWebVtt, kCue), "file: line 1 must start with WEBVTT");
  EXPECT_PRED2(starts, refusal_of(kWebVtt, kVttCue + "a\n\n00:03 --> 00:04.000\nb"), "file: line 6 should be");
  EXPECT_PRED2(starts, refusal_of(kWebVtt, kVttCue + "a\n\nstray\n"), "file: line 6 is outside any cue");
  EXPECT_PRED2(starts, refusal_of(kAss, "[Events]\nDialogue: 0,0:00:01.00"), "file: line 2 has fewer fields");
  EXPECT_PRED2(starts, refusal_of(kAss, "[Events]\nDialogue: 0,a,b,,,,,,,c"), "file: line 2 needs a start");
  EXPECT_PRED2(starts, refusal_of(kAss, kEvent + "a\nrest of it"), "file: line 3 should be an event");
  EXPECT_PRED2(starts, refusal_of(kAss, "[Script Info]\nTitle: a\n"), "file: line 2 ends the file");
  std::string deep = "\n";
  for (int i = 0; i < 600; ++i) deep += "<div>";
  EXPECT_PRED2(starts, refusal_of(kHtml, deep), "file: line 2 nests elements more than 512 deep");
}

TEST(Documents, TheModelsOutputStaysText) {
  EXPECT_EQ(answered(kSrt, kCue + "a", "<i>x\n\n2\n--> {\\b1}").text, kCue + "‹i›x 2 --› (∖b1)");
  EXPECT_EQ(answered(kWebVtt, kVttCue + "a", "<v X> & -->").text, kVttCue + "&lt;v X&gt; &amp; --&gt;");
  EXPECT_EQ(answered(kAss, kEvent + "a", "x\\Ny\nDialogue:").text, kEvent + "x∖Ny Dialogue:");
  EXPECT_EQ(answered(kHtml, "<title>a</title>", "</title>&lt;").text, "<title>&lt;/title&gt;&amp;lt;</title>");
  EXPECT_EQ(answered(kMarkdown, "a", "1. *x* [y](z) <b> a_b").text, "1\\. \\*x\\* \\[y\\]\\(z) \\<b> a_b");
  EXPECT_EQ(answered(kMarkdown, "|a|\n|-|\n", "x | y").text, "|x \\| y|\n|-|\n");
  EXPECT_EQ(answered(kMarkdown, "## a\n\nb\n", "# x #").text, "## # x \\#\n\n\\# x \\#\n");
  EXPECT_EQ(answered(kMarkdown, "a[b](c)", "x!").text, "x\\![x!](c)");
}

TEST(Documents, WhatDoesNotFitIsLeftAndReported) {
  const DocumentTranslation empty = answered(kSrt, kCue + "Hello", " ");
  EXPECT_EQ(empty.text, kCue + "Hello");
  ASSERT_EQ(empty.losses.size(), 1U);
  EXPECT_TRUE(empty.losses[0].untranslated);
  EXPECT_EQ(empty.losses[0].line, 3);
  // After punctuation and before a letter, the asterisks would close nothing.
  const DocumentTranslation broken = answered(kMarkdown, "fine\n\n**un**fit\n\nfine\n", "x.");
  EXPECT_EQ(broken.text, "x.\n\n**un**fit\n\nx.\n");
  ASSERT_EQ(broken.losses.size(), 1U);
  EXPECT_EQ(broken.losses[0].line, 3);
}

TEST(Documents, AWordThatLeavesItsElementIsTranslatedInPieces) {
  const ParsedDocument document("a <b>b <code>x</code> c</b> d", kHtml, "file");
  const auto translator = [](std::span<const MarkedText> texts) {
    if (texts[0].spans.empty()) return rewriting(capitals)(texts);
    return std::vector<Translation>{{.text = "<code>x</code> a <b>b</b>", .spans = {{17, 20}, {0, 14}, {21, 25}}}};
  };
  EXPECT_EQ(document.translate(translator).text, "A <b>B <code>x</code> C</b> D");
}

TEST(Markdown, OnlyProseChanges) {
  for (const auto& [source, expected] : std::vector<std::pair<std::string, std::string>>{
           {"---\na: b\n---\ntext\n", "---\na: b\n---\nTEXT\n"},
           {"a `b` *c* [d](e \"f\") ![g](h)", "A `b` *C* [D](e \"f\") ![G](h)"},
           {"> one two\n> three *four*\n> *five* six", "> ONE TWO\n> THREE *FOUR*\n> *FIVE* SIX"},
           {"a [b] c [d][] e [f][b]\n\n[b]: x\n[d]: y", "A [b] C [d][] E [F][b]\n\n[b]: x\n[d]: y"},
           {"a <http://b.c> d https://e.f/g_h. i", "A <http://b.c> D https://e.f/g_h. I"},
           {"a[^n] $x_i$ {{ b }} :smile: $5 or $6\n\n[^n]: c d", "A[^n] $x_i$ {{ b }} :smile: $5 OR $6\n\n[^n]: C D"},
           {"# a {#id}\n> [!tip]\n> b\n\n$$\nx\n$$\n", "# A {#id}\n> [!tip]\n> B\n\n$$\nx\n$$\n"},
           {"\\*a\\* &copy; caf&eacute;", "\\*A\\* &copy; CAF&eacute;"},
           {"a  \nb<br>c <kbd>d</kbd>", "A  \nB<br>C <kbd>d</kbd>"},
           {"<p class=a>\nb *c*\n</p>\n\n> <div>\n> d\n> </div>", "<p class=a>\nB *C*\n</p>\n\n> <div>\n> D\n> </div>"},
           {"```\na\n```\n\n    b\n", "```\na\n```\n\n    b\n"}}) {
    EXPECT_EQ(in_capitals(kMarkdown, source), expected);
  }
  EXPECT_EQ(passages_of(kMarkdown, "- `a` is\n  good, as is `b`"), Texts{"`a` is good, as is `b`"});
}

TEST(Markdown, EmphasisTouchesItsText) {
  EXPECT_EQ(answered(kMarkdown, "a _b_ c", " x ").text, "x _x_ x");
  EXPECT_EQ(answered(kMarkdown, "a _b_ c", "x").text, "x _x_ x");
}

TEST(Html, OnlyProseChanges) {
  for (const auto& [source, expected] : std::vector<std::pair<std::string, std::string>>{
           {"a <A HREF='b>c'>d</A><!-- e --> f", "A <A HREF='b>c'>D</A><!-- e --> F"},
           {"&eacute;a &amp; b&nbsp;c &hellip;", "&eacute;A &amp; B&nbsp;C &hellip;"},
           {"<p translate=NO>a<b translate=yes>b</b></p>c", "<p translate=NO>a<b translate=yes>B</b></p>C"},
           {"a</span>b</div>c</body></html>\n", "A</span>B</div>C</body></html>\n"},
           {"<td>a</td><td>b</td>", "<td>A</td><td>B</td>"},
           {"<table>a<tr><td>b</td>c</tr></table>d", "<table>A<tr><td>B</td>C</tr></table>D"},
           {"<b>a<p>b</b>c</p>", "<b>A<p>B</b>C</p>"},
           {"<head><title/></head>a<svg/>b<svg><text>c</text></svg>",
            "<head><title/></head>A<svg/>B<svg><text>c</text></svg>"},
           {"<svg><g><path d='a'/></g></svg>b", "<svg><g><path d='a'/></g></svg>B"},
           {"<textarea>a</textarea><template>b</template>", "<textarea>a</textarea><template>B</template>"}}) {
    EXPECT_EQ(in_capitals(kHtml, source), expected);
  }
  EXPECT_EQ(passages_of(kHtml, "<a>Home</a> <a>About</a><p>We don&rsquo;t\n  <i>go</i>.<br>Yes"),
            (Texts{"Home", "About", "We don’t <i>go</i>.", "Yes"}));
}

TEST(Html, APageThatNamesAnOlderEncodingGetsOnlyAscii) {
  EXPECT_EQ(answered(kHtml, "<meta charset=latin1>a", "ü").text, "<meta charset=latin1>&#252;");
  EXPECT_EQ(answered(kHtml, "<meta charset='UTF-8'>a", "ü").text, "<meta charset='UTF-8'>ü");
}

}  // namespace
}  // namespace strop::documents
