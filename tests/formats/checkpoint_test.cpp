#include "formats/checkpoint.h"

#include <cstring>
#include <random>

#include "formats/safetensors.h"
#include "support/testing.h"

namespace strop {
namespace {

std::string file_of(std::string_view header, std::string_view data) {
  const std::uint64_t length = header.size();
  std::string content(sizeof length, '\0');
  std::memcpy(content.data(), &length, sizeof length);
  return content.append(header).append(data);
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}";
}

std::string object(const std::string& members) { return "{" + members + "}"; }

std::vector<Tensor> parse(const std::string& content) {
  return parse_safetensors(std::as_bytes(std::span(content)), "f.safetensors");
}

std::string text_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

testing::AssertionResult refused(const std::string& content, std::string_view cause) {
  return fails_with([&] { parse(content); }, {"f.safetensors", cause});
}

std::string varied_file() {
  return file_of(R"( {"__metadata__":{"a":"\"{:"},)" + entry("a", "F16", "1,2", "4,8") + "," +
                     entry("empty", "F32", "0,3", "4,4") + "," + entry("scalar", "F32", "", "0,4") + "}\n ",
                 "SSSSAAAA");
}

TEST(Safetensors, ReadsScalarsEmptyTensorsAndPaddedHeaders) {
  const std::string content = varied_file();
  const std::vector<Tensor> tensors = parse(content);
  ASSERT_EQ(tensors.size(), 3U);
  EXPECT_EQ(text_of(tensors[0]), "SSSS");
  EXPECT_TRUE(tensors[0].shape.empty());
  EXPECT_EQ(tensors[1].name, "empty");
  EXPECT_EQ(text_of(tensors[2]), "AAAA");
  EXPECT_EQ(tensors[2].dtype, "F16");
  EXPECT_EQ(tensors[2].shape, (std::vector<std::int64_t>{1, 2}));
}

TEST(Safetensors, NeverRoundsTheOffset) {
  // Some of these lengths start with the byte that starts a pickle or an HTML page.
  for (std::size_t padding = 0; padding < 700; ++padding) {
    const std::string content = file_of(object(entry("a", "F32", "1", "0,4")) + std::string(padding, ' '), "ABCD");
    ASSERT_EQ(text_of(parse(content).at(0)), "ABCD");
  }
}

TEST(Safetensors, RefusesABadHeader) {
  const std::string a = entry("a", "U8", "1", "0,1");
  EXPECT_TRUE(refused("", "truncated"));
  EXPECT_TRUE(refused(std::string(16, '\xFF'), "the limit is 100000000"));
  EXPECT_TRUE(refused(file_of("{}", "").substr(0, 9), "needs 10 bytes, and it has 9"));
  EXPECT_TRUE(refused(file_of("[]", ""), "not a JSON object"));
  EXPECT_TRUE(refused(file_of("{\"\xFF\":1}", ""), "not valid JSON"));
  EXPECT_TRUE(refused(file_of(std::string("{}\0\"", 4), ""), "not valid JSON"));
  EXPECT_TRUE(refused(file_of("\xEF\xBB\xBF{}", ""), "not valid JSON"));
  EXPECT_TRUE(refused(file_of(object(a + "," + a), "x"), "duplicate key \"a\""));
  EXPECT_TRUE(refused(file_of(object(a + "," + entry("\\u0061", "U8", "1", "0,1")), "x"), "duplicate key"));
  EXPECT_TRUE(refused(file_of(R"({"__metadata__":{"a":1}})", ""), "must be a string"));
}

TEST(Safetensors, RefusesABadTensor) {
  const auto one = [](const std::string& dtype, const std::string& shape, const std::string& offsets) {
    return file_of(object(entry("a", dtype, shape, offsets)), "1234");
  };
  EXPECT_TRUE(refused(one("F31", "1", "0,4"), "unknown dtype F31"));
  EXPECT_TRUE(refused(one("F32", "-1", "0,4"), "negative"));
  EXPECT_TRUE(refused(one("F32", "1.5", "0,4"), "an integer"));
  EXPECT_TRUE(refused(one("F32", "4294967296,4294967296", "0,0"), "overflows"));
  EXPECT_TRUE(refused(one("F32", "2", "0,4"), "need 8 bytes, and its data_offsets span 4"));
  EXPECT_TRUE(refused(one("F32", "1", "4,0"), "span -4"));
  EXPECT_TRUE(refused(one("F32", "1", "0,4,8"), "2 entries"));
  EXPECT_TRUE(refused(one("F4", "9", "0,4"), "inside a byte"));
  EXPECT_TRUE(refused(one("U8", "3", "1,4"), "gap"));
  EXPECT_TRUE(refused(one("U8", "3", "0,3"), "1 trailing bytes"));
  EXPECT_TRUE(refused(one("U8", "5", "0,5"), "half-downloaded"));
  EXPECT_TRUE(
      refused(file_of(object(entry("a", "U8", "2", "0,2") + "," + entry("b", "U8", "2", "1,3")), "123"), "overlaps"));
}

TEST(Safetensors, DamageIsRefusedOrStaysInsideTheFile) {
  const std::string good = varied_file();
  for (std::size_t size = 0; size < good.size(); ++size) ASSERT_TRUE(refused(good.substr(0, size), "truncated"));
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    std::string content = good;
    content[random() % content.size()] = trial % 2 == 0 ? good[random() % good.size()] : static_cast<char>(random());
    std::string data;
    if (!fails_with(
            [&] {
              for (const Tensor& tensor : parse(content)) data += text_of(tensor);
            },
            {"f.safetensors"})) {
      ASSERT_EQ(data, content.substr(content.size() - 8));
    }
  }
}

class CheckpointFolder : public testing::Test {
 protected:
  void SetUp() override { folder.write("config.json", "{}"); }
  void write_shard(std::string_view name, std::string_view a_and_b) {
    folder.write(name, file_of(object(entry("a", "U8", "1", "0,1") + "," + entry("b", "U8", "1", "1,2")), a_and_b));
  }
  void write_index(const std::string& map) {
    folder.write("model.safetensors.index.json", R"({"weight_map":)" + object(map) + "}");
  }
  testing::AssertionResult refused_with(std::initializer_list<std::string_view> parts) {
    return fails_with([&] { const Checkpoint checkpoint(folder.path()); }, parts);
  }

  TempFolder folder;
};

TEST_F(CheckpointFolder, FollowsTheWeightMap) {
  write_shard("1.safetensors", "Ax");
  write_shard("2.safetensors", "yB");
  write_shard("consolidated.safetensors", "zz");
  write_index(R"("a":"1.safetensors","b":"2.safetensors")");
  const Checkpoint checkpoint(folder.path());
  EXPECT_EQ(text_of(*checkpoint.find("a")) + text_of(*checkpoint.find("b")), "AB");
  EXPECT_EQ(checkpoint.find("c"), nullptr);
}

TEST_F(CheckpointFolder, PrefersOneFileToAnIndexAsTransformersDoes) {
  write_shard("1.safetensors", "zz");
  write_shard("model.safetensors", "AB");
  write_index(R"("a":"1.safetensors")");
  EXPECT_EQ(Checkpoint(folder.path()).tensors().size(), 2U);
}

TEST_F(CheckpointFolder, RefusesABadIndex) {
  write_shard("1.safetensors", "AB");
  EXPECT_TRUE(refused_with({"1.safetensors", "model.safetensors.index.json"}));
  write_index(R"("a":"1.safetensors","b":"2.safetensors")");
  EXPECT_TRUE(refused_with({"2.safetensors", "shard is missing"}));
  write_index(R"("c":"1.safetensors")");
  EXPECT_TRUE(refused_with({"1.safetensors", "lacks tensor c"}));
  write_index("");
  EXPECT_TRUE(refused_with({"weight_map is empty"}));
  for (const std::string name : {"../1.safetensors", "x/../../1.safetensors", "/1.safetensors", "", "a\\u0000b"}) {
    write_index(R"("a":")" + name + '"');
    EXPECT_TRUE(refused_with({"inside the model's folder"})) << name;
  }
}

TEST_F(CheckpointFolder, JoinsTheStopIdsOfBothConfigs) {
  write_shard("model.safetensors", "AB");
  EXPECT_TRUE(Checkpoint(folder.path()).stop_ids().empty());
  folder.write("config.json", R"({"model_type":"gpt2"})");
  EXPECT_EQ(Checkpoint(folder.path()).stop_ids(), std::vector{50256});
  EXPECT_EQ(Checkpoint(folder.path()).bos_id().integer(), 50256);
  folder.write("config.json", R"({"model_type":"gpt2","eos_token_id":null})");
  EXPECT_TRUE(Checkpoint(folder.path()).stop_ids().empty());
  folder.write("config.json", R"({"eos_token_id":7})");
  folder.write("generation_config.json", R"({"eos_token_id":[3,7,-1,5]})");
  EXPECT_EQ(Checkpoint(folder.path()).stop_ids(), (std::vector{7, 3, 5}));
}

TEST_F(CheckpointFolder, NamesOtherFormats) {
  EXPECT_TRUE(refused_with({"no weights"}));
  const auto gguf = folder.write("m.gguf", "GGUF\x03");
  EXPECT_TRUE(fails_with([&] { const Checkpoint checkpoint(gguf); }, {"m.gguf", "truncated"}));
  folder.write("pytorch_model.bin", "PK\x03\x04");
  EXPECT_TRUE(refused_with({"pytorch_model.bin", "save_pretrained"}));
  folder.write("model.safetensors.part", "");
  EXPECT_TRUE(refused_with({"half-downloaded"}));
  folder.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(refused_with({"model.safetensors", "git lfs pull"}));
  folder.write("config.json", R"({"quantization_config":{"quant_method":"hqq"}})");
  EXPECT_TRUE(refused_with({"config.json", "hqq", "original"}));
}

}  // namespace
}  // namespace strop
