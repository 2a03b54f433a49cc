#include "base/mapped_file.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "support/testing.h"

namespace strop {
namespace {

class MappedFileTest : public testing::Test {
 protected:
  static constexpr std::size_t kBytes = 1 << 18;

  MappedFileTest() { std::filesystem::last_write_time(path, written); }

  TempFolder folder;
  const std::filesystem::path path = folder.write("weights", std::string(kBytes, 'a'));
  // A file system's clock may not tick between two writes of a test.
  const std::filesystem::file_time_type written = std::filesystem::last_write_time(path) - std::chrono::hours(1);
};

TEST_F(MappedFileTest, AFileThatIsCutShortReadsAsZerosOnAnyThread) {
  const File file(path);
  const MappedFile map(file);
  map.require_unchanged(file);
  std::filesystem::resize_file(path, 0);
  const auto read = [&] { EXPECT_EQ(std::ranges::count(map.text(), '\0'), kBytes); };
  std::thread other(read);
  other.join();
  read();
  // Even if the file is then put back as it was.
  folder.write("weights", std::string(kBytes, 'a'));
  std::filesystem::last_write_time(path, written);
  EXPECT_TRUE(fails_with([&] { map.require_unchanged(file); }, {path.string(), "changed"}));
}

TEST_F(MappedFileTest, AWatchSeesAWriteOnlyIfItCameWhileTheFileWasMapped) {
  auto early = std::make_shared<MappedFiles>();
  auto late = std::make_shared<MappedFiles>();
  early->add(path);
  late->add(path);
  const FileWatch copied(early);
  const FileWatch caught(late);
  early.reset();
  folder.write("weights", std::string(kBytes, 'b'));
  copied.require_unchanged();
  EXPECT_TRUE(fails_with([&] { caught.require_unchanged(); }, {path.string()}));
  late.reset();
  EXPECT_TRUE(fails_with([&] { caught.require_unchanged(); }, {path.string()}));
}

TEST_F(MappedFileTest, ARenameOverTheFileChangesNothing) {
  MappedFiles files;
  const std::string_view text = files.add(path).text();
  std::filesystem::rename(folder.write("new", "b"), path);
  EXPECT_EQ(std::ranges::count(text, 'a'), kBytes);
  files.require_unchanged();
}

TEST_F(MappedFileTest, AnotherMapsFaultGoesToTheEarlierHandler) {
  const auto fault = [&] {
    static_cast<void>(std::signal(SIGBUS, [](int /*number*/) { std::_Exit(7); }));
    const File file(path);
    const MappedFile ours(file);
    const void* theirs = ::mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
    std::filesystem::resize_file(path, 0);
    std::_Exit(*static_cast<const volatile char*>(theirs));
  };
  EXPECT_EXIT(fault(), testing::ExitedWithCode(7), testing::Matcher<const std::string&>(""));
}

}  // namespace
}  // namespace strop
