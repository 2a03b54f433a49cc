#include "base/json.h"

#include "support/testing.h"

namespace strop {
namespace {

TEST(Json, ReadsValuesAndFallsBackForMissingKeys) {
  const Json json = Json::parse(
      "\xEF\xBB\xBF"
      R"({"a": {"b": [1, 2.5]}, "none": null})",
      "f.json");
  EXPECT_EQ(json["a"]["b"].at(0).integer(), 1);
  EXPECT_EQ(json["a"]["b"].at(1).number(), 2.5);
  EXPECT_EQ(json["x"]["y"].integer_or(7, 0, 9), 7);
  EXPECT_TRUE(json.contains("none"));
  EXPECT_FALSE(json.contains("x"));
}

TEST(Json, ErrorsNameTheFileAndTheKey) {
  const Json json = Json::parse(R"({"a": {"b": ["x", 18446744073709551615, 12]}})", "f.json");
  EXPECT_TRUE(fails_with([&] { json["a"]["b"].at(0).integer(); }, {"f.json", "a.b[0]", "an integer", "\"x\""}));
  EXPECT_TRUE(fails_with([&] { json["a"]["b"].at(1).integer(); }, {"a.b[1]", "2^63"}));
  EXPECT_TRUE(fails_with([&] { json["a"]["b"].at(2).integer(1, 9); }, {"from 1 to 9", "12"}));
  EXPECT_TRUE(fails_with([&] { json["a"]["b"].at(3); }, {"at least 4", "found 3"}));
  EXPECT_TRUE(fails_with([&] { json["c"].string(); }, {"c is missing"}));
}

TEST(Json, RefusesWhatIsNotJson) {
  EXPECT_TRUE(fails_with([] { Json::parse("{\n\"a\": ", "f.json"); }, {"f.json", "line 2"}));
  EXPECT_TRUE(fails_with([] { Json::parse("", "f.json"); }, {"not valid JSON"}));
  EXPECT_TRUE(fails_with([] { Json::parse("version https://git-lfs.github.com/spec/v1", "f"); }, {"git lfs pull"}));
  EXPECT_TRUE(fails_with([] { Json::parse(std::string(100000, '['), "f.json"); }, {"deeper than 128"}));
  EXPECT_EQ(Json::parse("\"\\\"" + std::string(1000, '[') + "\"", "f.json").string().size(), 1001U);
}

}  // namespace
}  // namespace strop
