#include "serve/downloads.h"

#include <gtest/gtest.h>

namespace strop::serve {
namespace {

TEST(Downloads, AFileLastsForItsLifetime) {
  Downloads downloads;
  const Downloads::Clock::time_point start;
  const std::string key = downloads.add({.name = "a", .bytes = "text"}, start);
  EXPECT_EQ(downloads.find(key, start + Downloads::kLifetime / 2)->bytes, "text");
  EXPECT_EQ(downloads.find(key + "0", start), nullptr);
  EXPECT_EQ(downloads.find(key, start + Downloads::kLifetime), nullptr);
}

TEST(Downloads, TheOldestGiveWay) {
  Downloads downloads;
  const std::string half(Downloads::kMostBytes / 2 + 1, 'a');
  const std::string first = downloads.add({.bytes = half});
  const std::string second = downloads.add({.bytes = half});
  EXPECT_EQ(downloads.find(first), nullptr);
  for (std::size_t i = 1; i < Downloads::kMostFiles; ++i) downloads.add({});
  EXPECT_NE(downloads.find(second), nullptr);
  downloads.add({});
  EXPECT_EQ(downloads.find(second), nullptr);
}

}  // namespace
}  // namespace strop::serve
