#include "text/document_reader.h"

#include <unistd.h>

#include "support/testing.h"

namespace strop {
namespace {

using Texts = std::vector<std::string>;

Texts texts_in(std::string_view name, std::string_view bytes, const TextForm& form = {}, Prose prose = Prose::kWhole) {
  Texts texts;
  for (const Document& document : read_documents(TempFolder().write(name, bytes), form, prose)) {
    texts.push_back(document.text);
    for (const int id : document.ids) texts.back() += "#" + std::to_string(id);
  }
  return texts;
}

TEST(DocumentReader, ProseIsOneDocumentOrOneForEachLine) {
  for (const char* bytes : {"a\n\nb", "a\n\nb\n", "a\r\n\r\nb\r\n", "a\r\rb\r"}) {
    EXPECT_EQ(texts_in("in.txt", bytes), Texts{"a\n\nb"});
    EXPECT_EQ(texts_in("in.txt", bytes, {}, Prose::kLines), (Texts{"a", "", "b"}));
    EXPECT_EQ(texts_in("in.txt", bytes, {}, Prose::kFilledLines), (Texts{"a", "b"}));
  }
  EXPECT_EQ(texts_in("in.txt", "a\n\n\n"), Texts{"a"});
  EXPECT_EQ(texts_in("in.txt", ""), Texts{""});
}

TEST(DocumentReader, ProseWithBracketsQuotesOrCommasStaysProse) {
  for (const char* prose : {"{0} items\n{1} more",
                            "[Music]\n[Applause]",
                            "{\\an8}Up here",
                            "{1}{25}Hello",
                            "{}",
                            "[00:12.00]La la",
                            "[1] A footnote",
                            "[1]\nThe first verse",
                            "[[A link]]",
                            "[]",
                            "[\"Jingle Bells\" playing]\nHo!",
                            "[\"Jingle Bells\"]\nHo!",
                            "\"Hello.\"",
                            "\"Hello.\"\n\"Hi.\"\nThey left.",
                            "\"Hello,\" he said.",
                            "{\"a\": 1} is an object",
                            "Yes, sir\nNo, sir\nWell, then",
                            "1\n00:00:01,000 --> 00:00:02,000\nHi, you",
                            "\tChapter One\n\tIt rained\n\tIt stopped",
                            "42\n43\n44",
                            "true\nnull",
                            "PAR1 is a gene",
                            "Hello,world",
                            "Sum this up:\nid,text\n1,a\n2,b",
                            "Hello, text",
                            "Wait;\nStop;\nGo;"}) {
    EXPECT_EQ(texts_in("pipe", prose), Texts{prose});
  }
  EXPECT_EQ(texts_in("dialogue.txt", "\"Hi.\"\n\"Bye.\""), Texts{"\"Hi.\"\n\"Bye.\""});
  EXPECT_EQ(texts_in("in.csv", "id,text\n1,a", {.format = "text"}), Texts{"id,text\n1,a"});
}

TEST(DocumentReader, EveryFormOfJsonGivesTheSameDocumentsUnderAnyName) {
  for (const char* name : {"in.jsonl", "in.NDJSON", "in.json", "in.txt", "pipe"}) {
    for (const char* bytes :
         {"\uFEFF\"a\\n]\"\r\n \r\n\n{\"id\": 1, \"text\": \"c\"}", "\"a\\n]\"\n\"c\"\n", R"(["a\n]", "c"])",
          R"([{"text":"a\n]"},{"text":"c","more":[{}]}])", "[\n {\n  \"text\": \"a\\n]\"\n },\n \"c\"\n]\n",
          "{\n \"text\": \"a\\n]\"\n}\n{\n \"text\": \"c\"\n}\n"}) {
      EXPECT_EQ(texts_in(name, bytes), (Texts{"a\n]", "c"})) << name << bytes;
    }
    for (const char* bytes : {"[1, 2]\n[3]\n", "[[1, 2], [3]]", "{\"input_ids\": [1, 2]}\n{\"input_ids\": [3]}"}) {
      EXPECT_EQ(texts_in(name, bytes), (Texts{"#1#2", "#3"})) << name << bytes;
    }
    EXPECT_EQ(texts_in(name, R"({"text": "a", "body": "b"})", {.field = "body"}), Texts{"b"});
  }
}

TEST(DocumentReader, RecordsMayStraddleBlocks) {
  Texts expected;
  std::string list = "[";
  std::string table = "id,text\n";
  for (std::size_t size = 1; size < 400'000; size = 2 * size + 1) {
    const std::string word(size, 'x');
    expected.push_back(word + "\"\n" + word);
    list += (size == 1 ? "\"" : ",\"") + word + "\\\"\\n" + word + '"';
    table += "1,\"" + word + "\"\"\n" + word + "\"\n";
  }
  EXPECT_TRUE(texts_in("pipe", list + "]") == expected);
  EXPECT_TRUE(texts_in("pipe", table) == expected);
}

TEST(DocumentReader, BrokenJsonIsRefusedWithItsPlace) {
  EXPECT_TRUE(fails_with([] { texts_in("a.jsonl", "\"a\"\n\n{\"body\": 1}"); }, {"line 3", "text is missing", "body"}));
  EXPECT_TRUE(fails_with([] { texts_in("a.jsonl", "\"a\"\nplain"); }, {"a.jsonl: line 2", "not valid JSON"}));
  EXPECT_TRUE(fails_with([] { texts_in("pipe", "{\"text\": \"a\n{\"text\": \"b\"}"); }, {"line 1", "not valid JSON"}));
  EXPECT_TRUE(fails_with([] { texts_in("a.json", "[\"a\",\n\"b\""); }, {"line 2", "not closed"}));
  EXPECT_TRUE(fails_with([] { texts_in("a.json", "[\"a\", null]"); }, {"entry 2", "must be a string"}));
  EXPECT_TRUE(fails_with([] { texts_in("a.json", "[\"a\"]\n[\"b\"]"); }, {"line 2", "more follows"}));
}

TEST(DocumentReader, TablesGiveOneColumn) {
  const Texts expected{"a, \"b\"", "", " c"};
  for (const char* name : {"in.csv", "in.tsv", "in.txt", "pipe"}) {
    for (const char* bytes :
         {"id,text\n1,\"a, \"\"b\"\"\"\n2,\n3, c", "id;Text\r\n1;\"a, \"\"b\"\"\"\r\n;\r\n2;\r\n3; c\r\n",
          "text\tid\na, \"b\"\t1\n\t2\n\n c\t3\n", ",text\n0,\"a, \"\"b\"\"\"\n,text\n1,\n2, c\n"}) {
      EXPECT_EQ(texts_in(name, bytes), expected) << name << bytes;
    }
    EXPECT_EQ(texts_in(name, "Reviews;\n\nid;body\n1;5\" disk\n", {.field = "body"}), Texts{"5\" disk"});
    EXPECT_EQ(texts_in(name, "1\ta\n2\tb\n", {.field = "2"}), (Texts{"a", "b"}));
    EXPECT_TRUE(fails_with([&] { texts_in(name, "id,body\n1,a\n2,b\n"); }, {"--field", "id, body"}));
  }
  for (const char* bytes : {"Reviews,\n,\nid,text\n1,a\n2,b\n", "# Exported today\nid,text\n1,a\n2,b",
                            "sep=;\nid;text\n1;a\n2;b", "id,text,\n1,a,\n2,b,\n", "id, text\n1, a\n2, b\n"}) {
    EXPECT_EQ(texts_in("pipe", bytes), (Texts{"a", "b"})) << bytes;
  }
  EXPECT_EQ(texts_in("in.csv", "id, text\n1, \"a, b\"\n2, c"), (Texts{"a, b", "c"}));
  EXPECT_EQ(texts_in("in.csv", "text\n\"a, b\"\nc; d\n"), (Texts{"a, b", "c; d"}));
  EXPECT_EQ(texts_in("in.csv", "input_ids\n\"[1, 2]\"\n"), Texts{"#1#2"});
}

TEST(DocumentReader, QuotesInTsvAreTextUnlessTheyEncloseCells) {
  EXPECT_EQ(texts_in("in.tsv", "id\ttext\n1\t\"a\nb\"\n2\t\"\"\"c\"\"\"\n"), (Texts{"a\nb", "\"c\""}));
  EXPECT_EQ(texts_in("in.tsv", "id\ttext\n1\t\"a\"\n2\t\"b,\" he said\n"), (Texts{"\"a\"", "\"b,\" he said"}));
  EXPECT_EQ(texts_in("in.tsv", "id\ttext\n1\t\"a\n2\tb\"\n"), (Texts{"\"a", "b\""}));
}

TEST(DocumentReader, BrokenTablesAreRefusedWithTheLine) {
  EXPECT_TRUE(fails_with([] { texts_in("in.csv", "id,text\n1,a\n2,b, c\n"); }, {"line 3", "3 cells", "quotes"}));
  EXPECT_TRUE(fails_with([] { texts_in("in.csv", "text,id\na,1\nb\n"); }, {"line 3", "1 cells"}));
  EXPECT_TRUE(fails_with([] { texts_in("in.csv", "id,text\n1,\"a\n2,b\n"); }, {"line 2", "quote is not closed"}));
  EXPECT_TRUE(fails_with([] { texts_in("in.csv", "text,text\na,b\n"); }, {"two columns"}));
  EXPECT_TRUE(fails_with([] { texts_in("in.csv", "1,a\n2,text\n"); }, {"no column", "its number"}));
}

TEST(DocumentReader, ALineFromAPipeDoesNotWaitForTheNext) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  ASSERT_EQ(write(ends[1], "a\n\nb", 4), 4);
  DocumentReader reader("/dev/fd/" + std::to_string(ends[0]), {}, Prose::kLines);
  std::string line;
  EXPECT_TRUE(reader.next_text(line) && line == "a" && reader.has_arrived());
  EXPECT_TRUE(reader.next_text(line) && line.empty() && !reader.has_arrived());
  close(ends[1]);
  EXPECT_TRUE(reader.next_text(line) && line == "b");
  close(ends[0]);
}

}  // namespace
}  // namespace strop
