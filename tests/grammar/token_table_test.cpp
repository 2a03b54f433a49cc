#include "grammar/token_table.h"

#include <gtest/gtest.h>

#include <random>

#include "grammar/answer_shape.h"

namespace strop {
namespace {

// Random runs of pieces, some of which repeat, are long, or end inside a character.
StringList random_tokens(std::mt19937& random) {
  const char* pieces[] = {"a", "bc", "1", " ", "\"", "\\", "\",", "é", "\xE2\x82", "\xAC", "😀", "\n", "aaaaaaa", "]"};
  StringList tokens;
  tokens.push_back("");
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(std::string(1, static_cast<char>(byte)));
  for (int count = 0; count < 700; ++count) {
    std::string token;
    for (auto left = 1 + random() % 5; left > 0; --left) token += pieces[random() % std::size(pieces)];
    tokens.push_back(token);
  }
  return tokens;
}

TEST(TokenTable, AllowsExactlyTheTokensThatTheMatcherTakesOneByOne) {
  std::mt19937 random(1);
  const TokenTable table(random_tokens(random));
  const GenerateOptions cases[] = {
      {.schema = R"({"type": "array", "minItems": 9, "items": {"type": "string", "minLength": 9}})"},
      {.schema = R"({"type": "array", "minItems": 9, "items": {"type": "string", "minLength": 19, "maxLength": 20}})"},
      {.schema = R"({"type": "array", "minItems": 9, "items": {"type": "string", "pattern": "^[^b]*1$"}})"},
      {.schema = R"({"type": "array", "minItems": 9, "items": {"type": "string", "pattern": "^[a-c ]{1,20}$"}})"},
      {.regex = R"([a-c1]{18}[a ]+1[ab]{0,3}c[a ]{40})"},
      {.regex = R"(([\s\S]{3}|[\s\S]{5}a)\x22[\s\S]{17}\x22)"}};
  for (const GenerateOptions& options : cases) {
    Matcher matcher(answer_grammar(options));
    Matcher::State state = matcher.start();
    for (int step = 0; step < 80 && matcher.continues(state); ++step) {
      const TokenSet allowed = table.allowed(matcher, state);
      std::vector<Matcher::State> reached;
      for (TokenId id = 1; id < table.size(); ++id) {
        const Matcher::State next = matcher.next(state, table.bytes(id));
        ASSERT_EQ(allowed.contains(id), next != Matcher::kDead) << "step " << step << ": " << table.bytes(id);
        if (next != Matcher::kDead) reached.push_back(next);
      }
      ASSERT_FALSE(allowed.contains(0) || reached.empty());
      state = reached[random() % reached.size()];
    }
  }
}

TEST(Matcher, GoesOnAfterItHasShedItsTables) {
  Matcher matcher(answer_grammar({.schema = R"({"type": "string", "maxLength": 9000})"}));
  const Matcher::State almost_full = matcher.next(matcher.start(), '"' + std::string(8999, 'a'));
  matcher.shed();
  EXPECT_TRUE(matcher.accepts(matcher.next(almost_full, "é\"")));
  EXPECT_EQ(matcher.next(almost_full, "aa"), Matcher::kDead);
}

}  // namespace
}  // namespace strop
