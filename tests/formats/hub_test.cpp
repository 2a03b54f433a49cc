#include "formats/hub.h"

#include <cstdlib>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/mapped_file.h"
#include "formats/hub_cache.h"
#include "formats/hub_client.h"
#include "formats/model_name.h"
#include "support/testing.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

// Copies the named files from remote/ into the cache as the real client lays them out, and logs its arguments.
constexpr std::string_view kMockClient = R"sh(#!/bin/sh
PATH=/usr/bin:/bin
home=$(dirname "$0")/..
echo "$*" >> "$home/calls"
echo "noise on stdout"
[ -d "$home/remote" ] || { printf '\033[31mError: Repository not found\033[0m\nA hint\n' >&2; exit 1; }
root=$HF_HUB_CACHE/models--org--model
mkdir -p "$root/refs" "$root/snapshots/abc" "$root/trees"
printf abc > "$root/refs/main"
listed=$(cd "$home/remote" && find . -type f | sed 's|^\./\(.*\)|"\1":{}|' | paste -sd, -)
echo "{\"format_version\":1,\"files\":{$listed}}" > "$root/trees/abc.json"
shift 2
for file; do
  if [ -f "$home/remote/$file" ]; then install -D "$home/remote/$file" "$root/snapshots/abc/$file"; fi
done
)sh";

class Hub : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name :
         {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME"}) {
      set(name, std::nullopt);
    }
    set("HF_HOME", home.path());
    set("PATH", home.path() / "bin");
    set_hub_client_folder(home.path() / "beside");
    install("bin/hf", kMockClient);
    testing::internal::CaptureStderr();
  }
  void TearDown() override {
    testing::internal::GetCapturedStderr();
    for (const auto& [name, value] : saved) set(name, value);
  }

  void set(const std::string& name, const std::optional<std::string>& value) {
    const char* old = std::getenv(name.c_str());
    saved.emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    value ? ::setenv(name.c_str(), value->c_str(), 1) : ::unsetenv(name.c_str());
  }
  void install(std::string_view name, std::string_view script) {
    fs::permissions(home.write(name, script), fs::perms::owner_all);
  }
  void put(const std::string& folder, std::initializer_list<const char*> files) {
    for (const char* file : files) home.write(folder + "/" + file, "{}");
  }
  void cache(std::initializer_list<const char*> files) {
    home.write(root + "/refs/main", "abc");
    put(root + "/snapshots/abc", files);
  }
  // The calls since the last look.
  std::string calls() {
    const fs::path log = home.path() / "calls";
    std::string text = fs::exists(log) ? std::string(MappedFile(log).text()) : "";
    fs::remove(log);
    return text;
  }
  static bool warned(std::string_view part) {
    const std::string text = testing::internal::GetCapturedStderr();
    testing::internal::CaptureStderr();
    return text.find(part) != std::string::npos;
  }
  static fs::path resolve() { return resolve_model("org/model", ModelFiles::kAll); }

  TempFolder home;
  const std::string root = "hub/models--org--model";
  const fs::path snapshot = home.path() / root / "snapshots/abc";
  std::map<std::string, std::optional<std::string>> saved;
};

TEST_F(Hub, DownloadsOnceAndKeepsStdoutClean) {
  put("remote", {"config.json", "tokenizer.json", "model.safetensors", "pytorch_model.bin"});
  testing::internal::CaptureStdout();
  EXPECT_EQ(resolve(), snapshot);
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_TRUE(warned("org/model is not a local path"));
  EXPECT_TRUE(fs::exists(snapshot / "model.safetensors"));
  EXPECT_FALSE(fs::exists(snapshot / "pytorch_model.bin"));
  EXPECT_NE(calls(), "");
  EXPECT_EQ(resolve(), snapshot);
  EXPECT_EQ(calls(), "");
}

TEST_F(Hub, FetchesTheFoldersThatModulesName) {
  put("remote", {"config.json", "tokenizer.json", "model.safetensors", "sentence_bert_config.json",
                 "2_Dense/config.json", "2_Dense/model.safetensors", "onnx/config.json"});
  home.write("remote/modules.json", R"([{"path": ""}, {"path": "2_Dense"}, {"path": "3_Normalize"}])");
  resolve();
  for (const char* file : {"sentence_bert_config.json", "2_Dense/config.json", "2_Dense/model.safetensors"})
    EXPECT_TRUE(fs::exists(snapshot / file)) << file;
  EXPECT_FALSE(fs::exists(snapshot / "onnx"));
  calls();
  resolve();
  EXPECT_EQ(calls(), "");
}

TEST_F(Hub, ATokenizerNeedsNoWeights) {
  put("remote", {"config.json", "tokenizer.json", "model.safetensors"});
  resolve_model("org/model", ModelFiles::kTokenizer);
  EXPECT_EQ(calls(),
            "download org/model config.json tokenizer.json tokenizer_config.json chat_template.jinja "
            "special_tokens_map.json added_tokens.json\n");
}

TEST_F(Hub, FetchesOtherTokenizerFilesIfThereIsNoTokenizerJson) {
  const auto files = {"config.json", "model.safetensors", "source.spm", "vocab.json", "tokenizer/config.json"};
  put("remote", files);
  resolve_model("org/model", ModelFiles::kTokenizer);
  EXPECT_FALSE(fs::exists(snapshot / "model.safetensors"));
  resolve();
  for (const char* file : files) EXPECT_TRUE(fs::exists(snapshot / file)) << file;
  calls();
  resolve();
  EXPECT_EQ(calls(), "");
}

TEST_F(Hub, SaysHowToConvertAPickleAndNeverFetchesIt) {
  put("remote", {"config.json", "source.spm", "pytorch_model.bin"});
  EXPECT_TRUE(fails_with(resolve, {"pytorch_model.bin", "save_pretrained()"}));
  EXPECT_FALSE(fs::exists(snapshot / "pytorch_model.bin"));
}

TEST_F(Hub, DownloadsExactlyTheShardsOfTheIndex) {
  put("remote", {"config.json", "1.safetensors", "2.safetensors", "consolidated.safetensors"});
  home.write("remote/model.safetensors.index.json", R"({"weight_map":{"a":"1.safetensors","b":"2.safetensors"}})");
  resolve();
  EXPECT_TRUE(calls().ends_with("\ndownload org/model config.json 1.safetensors 2.safetensors --revision=abc\n"));
  resolve();
  EXPECT_EQ(calls(), "");
  fs::remove(snapshot / "2.safetensors");
  resolve();
  EXPECT_TRUE(fs::exists(snapshot / "2.safetensors"));
}

TEST_F(Hub, PrefersOneFileToAnIndex) {
  put("remote", {"config.json", "model.safetensors", "1.safetensors"});
  home.write("remote/model.safetensors.index.json", R"({"weight_map":{"a":"1.safetensors"}})");
  EXPECT_TRUE(fs::exists(resolve() / "model.safetensors"));
  EXPECT_FALSE(fs::exists(snapshot / "1.safetensors"));
}

TEST_F(Hub, AShardNameIsNeverAnOptionOrAPattern) {
  put("remote", {"config.json", "--quiet", "*"});
  for (const std::string shard : {"--quiet", "*"}) {
    fs::remove_all(home.path() / "hub");
    home.write("remote/model.safetensors.index.json", R"({"weight_map":{"a":")" + shard + "\"}}");
    EXPECT_TRUE(fails_with(resolve, {"an option or a pattern"}));
    EXPECT_EQ(calls().find(shard), std::string::npos);
  }
}

TEST_F(Hub, RefusesAnUnknownQuantisationBeforeDownloadingIt) {
  put("remote", {"model.safetensors"});
  home.write("remote/config.json", R"({"quantization_config":{"quant_method":"hqq"}})");
  EXPECT_TRUE(fails_with(resolve, {"hqq"}));
  EXPECT_FALSE(fs::exists(snapshot / "model.safetensors"));
}

TEST_F(Hub, TrustsTheClientsRecordsOfAbsentFiles) {
  cache({"config.json", "model.safetensors", "tokenizer.json"});
  put(root + "/.no_exist/abc", {"generation_config.json", "tokenizer_config.json", "chat_template.jinja",
                                "special_tokens_map.json", "added_tokens.json"});
  EXPECT_EQ(resolve(), snapshot);
  fs::remove_all(home.path() / root / ".no_exist");
  home.write(root + "/trees/abc.json", R"({"format_version":1,"files":{"config.json":{},"pytorch_model.bin":{}}})");
  EXPECT_EQ(resolve(), snapshot);
  fs::remove(snapshot / "model.safetensors");
  EXPECT_TRUE(fails_with(resolve, {"org/model", "PyTorch weights (pytorch_model.bin)"}));
  EXPECT_EQ(calls(), "");
}

TEST_F(Hub, OfflineStartsNothingAndRemembersNothing) {
  set("HF_HUB_OFFLINE", "True");
  EXPECT_TRUE(fails_with(resolve, {"no such local path", "HF_HUB_OFFLINE"}));
  cache({"config.json", "model.safetensors"});
  EXPECT_EQ(resolve(), snapshot);
  EXPECT_EQ(calls(), "");
  set("HF_HUB_OFFLINE", "0");
  put("remote", {"generation_config.json"});
  EXPECT_TRUE(fs::exists(resolve() / "generation_config.json"));
}

TEST_F(Hub, AFailedDownloadNamesBothReadingsAndTheCause) {
  EXPECT_TRUE(fails_with(resolve, {"org/model", "no such local path", "hub name", "(Error: Repository not found)"}));
  fs::remove(home.path() / "bin/hf");
  EXPECT_TRUE(fails_with(resolve, {"pip install 'huggingface_hub>="}));
}

TEST_F(Hub, OnlyTheHubsAnswerProvesThatAFileIsAbsent) {
  cache({"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "generation_config.json"});
  put(root + "/.strop_no_exist/abc", {"chat_template.jinja"});
  // The client succeeds if the hub fails and the cache has a snapshot.
  for (const char* client : {"#!/bin/sh\nexit 0\n", "#!/bin/sh\nexit 1\n"}) {
    install("bin/hf", client);
    EXPECT_TRUE(fails_with(resolve, {"lacks chat_template.jinja", "HF_HUB_OFFLINE=1"}));
  }
  install("bin/hf", kMockClient);
  put("remote", {"config.json", "chat_template.jinja"});
  EXPECT_TRUE(fs::exists(resolve() / "chat_template.jinja"));
  fs::remove(snapshot / "chat_template.jinja");
  set("HF_HUB_OFFLINE", "1");
  EXPECT_TRUE(fails_with(resolve, {"chat_template.jinja is not in the cache"}));
}

TEST_F(Hub, AnAdapterComesWithoutTheWeightsBesideIt) {
  put("remote", {"config.json", "model.safetensors", "adapter_config.json", "adapter_model.safetensors"});
  EXPECT_TRUE(fs::exists(resolve_model("org/model", ModelFiles::kAdapter) / "adapter_model.safetensors"));
  EXPECT_FALSE(fs::exists(snapshot / "model.safetensors"));
  EXPECT_TRUE(fs::exists(resolve() / "model.safetensors"));
}

TEST_F(Hub, AnAdapterBringsItsSentenceModules) {
  put("remote", {"adapter_config.json", "adapter_model.safetensors", "sentence_bert_config.json"});
  home.write("remote/modules.json", R"([{"path": ""}])");
  EXPECT_TRUE(fs::exists(resolve_model("org/model", ModelFiles::kAdapter) / "sentence_bert_config.json"));
}

TEST_F(Hub, AddressesNameARepositoryARevisionAndAFile) {
  const auto parts = [](const char* text) {
    const HubName name = HubName::parse(text).value_or(HubName{});
    return name.repository + " " + name.revision + " " + name.gguf_tag;
  };
  EXPECT_EQ(parts("org/model:Q4_K_M"), "org/model  Q4_K_M");
  EXPECT_EQ(parts("hf.co/org/model:Q8_0"), "org/model  Q8_0");
  EXPECT_EQ(parts("https://huggingface.co/org/model/?library=x#top"), "org/model  ");
  EXPECT_EQ(parts("https://huggingface.co/gpt2/tree/refs%2Fpr%2F3"), "gpt2 refs/pr/3 ");
  EXPECT_EQ(parts("https://huggingface.co/org/model/resolve/v1/q/m.gguf?download=true"), "org/model v1 q/m.gguf");
  EXPECT_EQ(parts("https://example.org/org/model"), "  ");
  EXPECT_TRUE(fails_with([] { resolve_model("org/model", ModelFiles::kAll, {}, "../x"); }, {"revision"}));
  EXPECT_TRUE(fails_with([&] { resolve_model(home.path(), ModelFiles::kAll, {}, "v1"); }, {"only to a hub name"}));
  EXPECT_EQ(calls(), "");
}

TEST_F(Hub, PathsNeverReachTheClient) {
  EXPECT_EQ(resolve_model(home.path(), ModelFiles::kAll), home.path());
  for (const char* path : {"./org/model", "/no/model", "a/b/c", "~/model", "-x", "a b", "org/", "m.gguf", "../x"}) {
    EXPECT_TRUE(fails_with([&] { resolve_model(path, ModelFiles::kAll); }, {path, "No such file"}));
  }
  EXPECT_EQ(calls(), "");
}

TEST_F(Hub, PrefersTheClientBesideTheProgramAndEndsItWhenPollThrows) {
  install("beside/hf", "#!/bin/sh\necho beside >&2\nexit 3\n");
  EXPECT_TRUE(fails_with(resolve, {"(beside)"}));
  install("beside/hf", "#!/bin/sh\nexec /bin/sleep 600\n");
  EXPECT_TRUE(fails_with([] { resolve_model("org/model", ModelFiles::kAll, [] { fail("enough"); }); }, {"enough"}));
}

TEST_F(Hub, FindsTheCacheAsTheClientDoes) {
  set("HF_HOME", std::nullopt);
  set("HOME", "/h");
  EXPECT_EQ(hub_cache_folder(), "/h/.cache/huggingface/hub");
  set("XDG_CACHE_HOME", "/x");
  EXPECT_EQ(hub_cache_folder(), "/x/huggingface/hub");
  set("HF_HOME", "~/f");
  EXPECT_EQ(hub_cache_folder(), "/h/f/hub");
  set("SCRATCH", "/s");
  set("UNSET", std::nullopt);
  set("HF_HOME", "$SCRATCH/${SCRATCH}x/$UNSET/${UNSET}/$/${");
  EXPECT_EQ(hub_cache_folder(), "/s//sx/$UNSET/${UNSET}/$/${/hub");
  set("HF_HUB_CACHE", "~");
  EXPECT_EQ(hub_cache_folder(), "/h");
  set("HF_HUB_CACHE", "/c");
  EXPECT_EQ(hub_cache_folder(), "/c");
}

}  // namespace
}  // namespace strop
