#include "strop/store.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/mapped_file.h"
#include "store/codec.h"
#include "store/manifest.h"
#include "store/row_order.h"
#include "support/testing.h"

namespace strop::store {
namespace {

constexpr Dtype kStoreDtypes[] = {Dtype::kF32, Dtype::kF16, Dtype::kBF16, Dtype::kQ8};

std::vector<float> store_values(std::size_t count) {
  std::mt19937 random(count);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// It holds every shard's checksum.
std::string manifest_text(const std::filesystem::path& folder) {
  return std::string(MappedFile(folder / kManifestName).text());
}

TEST(StoreCodec, EveryIsaGivesTheSameBytes) {
  for (const Dtype dtype : kStoreDtypes) {
    for (const std::size_t width : {1, 3, 8, 31, 32, 33, 127, 200, 1031, 65536}) {
      for (const float scale : {0.0F, 1e-42F, 1e-6F, 1.0F, 1e4F}) {
        std::vector<float> row = store_values(width);
        for (float& value : row) value *= scale;
        if (dtype != Dtype::kQ8 && scale == 1) row[width / 2] = std::bit_cast<float>(0xFFFFFFFFU);
        std::vector<std::byte> fast(row_bytes(dtype, width), std::byte{1});
        std::vector<std::byte> plain(fast.size(), std::byte{2});
        ASSERT_TRUE(codec(dtype).encode(row.data(), width, fast.data()));
        ASSERT_TRUE(portable_codec(dtype).encode(row.data(), width, plain.data()));
        ASSERT_TRUE(fast == plain) << dtype_name(dtype) << " " << width << " " << scale;

        std::vector<float> first(width);
        std::vector<float> second(width);
        codec(dtype).decode(fast.data(), width, first.data());
        portable_codec(dtype).decode(fast.data(), width, second.data());
        ASSERT_EQ(std::memcmp(first.data(), second.data(), width * sizeof(float)), 0);
        const auto close = [&](float a, float b) {
          return std::isnan(a) ? std::isnan(b) : std::fabs(a - b) <= scale / 40 + 1e-7F;
        };
        ASSERT_TRUE(std::equal(row.begin(), row.end(), first.begin(), close));
      }
    }
  }
}

TEST(StoreCodec, DamagedQ8StaysInsideItsRow) {
  const std::vector<std::byte> damaged(row_bytes(Dtype::kQ8, 40), std::byte{0x28});
  std::vector<float> out(0x2828 + 1, 7);
  codec(Dtype::kQ8).decode(damaged.data(), 40, out.data());
  EXPECT_EQ(std::count(out.begin() + 40, out.end(), 7), std::ssize(out) - 40);
}

TEST(StoreOrder, IsAPermutationAtEverySize) {
  for (const std::uint64_t size : {1, 2, 3, 255, 256, 257, 1023, 1024, 1025, 5000}) {
    const Permutation permutation(size, size);
    std::vector<bool> seen(size);
    for (std::uint64_t i = 0; i < size; ++i) seen.at(permutation(i)) = true;
    EXPECT_EQ(std::count(seen.begin(), seen.end(), false), 0) << size;
  }
  const std::uint64_t huge = 1ULL << 62;
  EXPECT_LT(Permutation(huge, 0)(huge - 1), huge);
}

TEST(StoreWriter, LendingStridedRowsAfterAResumeGivesTheSameStore) {
  constexpr std::size_t kRows = 50;
  constexpr std::size_t kStride = 40;
  const std::vector<float> values = store_values(kRows * kStride);
  std::vector<std::int64_t> documents(kRows, 4);
  std::fill_n(documents.begin(), 3, 2);
  const auto slice = [&](std::size_t first, std::size_t count) {
    return Rows{.count = count,
                .taps = {{values.data() + first * kStride, Dtype::kF32, kStride * sizeof(float)}},
                .documents = std::span(documents).subspan(first, count)};
  };
  for (const Dtype dtype : kStoreDtypes) {
    const TempFolder folder;
    const Layout layout{.taps = {{"x", 37}}, .dtype = dtype, .settings = {{"path", "\xFF"}}, .shard_rows = 16};
    Writer whole(folder.path() / "whole", layout);
    whole.append(slice(0, kRows));
    whole.finish();
    EXPECT_EQ(whole.committed_bytes(), estimate_bytes(layout, kRows));

    Writer(folder.path() / "resumed", layout).lend(slice(0, 35));
    Writer resumed(folder.path() / "resumed", layout, Writer::Mode::kResume);
    EXPECT_EQ(resumed.resumed().rows, 32U);
    EXPECT_EQ(resumed.resumed().document, 4);
    EXPECT_EQ(resumed.resumed().document_rows, 29U);
    for (std::size_t first = 32; first < kRows; first += 6) resumed.lend(slice(first, 6));
    resumed.finish();
    EXPECT_EQ(manifest_text(folder.path() / "resumed"), manifest_text(folder.path() / "whole"));

    Batches batches(Reader(folder.path() / "resumed"), {0}, Dtype::kF32, {.batch_size = 7, .seed = 1});
    const Batch batch = batches.next().value();
    EXPECT_NEAR(reinterpret_cast<const float*>(batch.values[0].get())[38], values[batch.rows[1] * kStride + 1], 0.02);
  }
}

TEST(StoreWriter, TheErrorOfLentRowsComesWithTheNextCall) {
  const TempFolder folder;
  const float value = 1e5;
  Writer writer(folder.path(), {.taps = {{"x", 1}}, .dtype = Dtype::kF16});
  writer.lend({.count = 1, .taps = {{&value}}});
  EXPECT_TRUE(fails_with([&] { writer.finish(); }, {"tap x", "100000", "bf16"}));
  EXPECT_FALSE(Reader(folder.path()).finished());
}

TEST(StoreManifest, ARightChecksumDoesNotExcuseWrongCounts) {
  const TempFolder folder;
  Manifest manifest{{.taps = {{"x", 1}}, .shard_rows = 4}, 1ULL << 60, true, {1, 2}};
  manifest.write(folder.path());
  EXPECT_TRUE(fails_with([&] { Manifest::read(folder.path()); }, {"manifest.json", "rows does not agree"}));
  manifest.rows = 8;
  manifest.layout.taps[0].width = 1U << 30;
  manifest.write(folder.path());
  EXPECT_TRUE(fails_with([&] { Manifest::read(folder.path()); }, {"manifest.json", "width of tap x"}));
}

TEST(StoreMerge, ResumesAfterAnInterruption) {
  const TempFolder folder;
  const std::vector<float> values = store_values(40);
  const std::vector<std::filesystem::path> inputs{folder.path() / "a", folder.path() / "b"};
  for (std::size_t i = 0; i < 2; ++i) {
    Writer writer(inputs[i], {.taps = {{"x", 1}}, .shard_rows = 8});
    writer.append({.count = 20, .taps = {{values.data() + 20 * i}}});
    writer.finish();
  }
  const Progress interrupt = [](double done) {
    if (done > 0.7) throw std::logic_error("interrupted");
  };
  EXPECT_THROW(merge(inputs, folder.path() / "resumed", interrupt), std::logic_error);
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "resumed"));
  merge(inputs, folder.path() / "resumed");
  merge(inputs, folder.path() / "whole");
  EXPECT_EQ(manifest_text(folder.path() / "resumed"), manifest_text(folder.path() / "whole"));
}

TEST(StoreSpace, ASizeThatCannotFitIsRefused) {
  const TempFolder folder;
  const std::uint64_t bytes = estimate_bytes({.taps = {{"x", 4096}}}, ~0ULL);
  EXPECT_TRUE(fails_with([&] { require_free_space(folder.path() / "a" / "b", bytes); }, {"MB are needed", "free"}));
  require_free_space(folder.path() / "a" / "b", 1);
}

}  // namespace
}  // namespace strop::store
