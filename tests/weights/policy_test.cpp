#include "weights/policy.h"

#include <set>

#include "models/model_graph.h"
#include "support/testing.h"

namespace strop {
namespace {

std::string chosen(const Policy& policy, TensorClass kind, const char* name = "layers.1.x", const char* tied = "") {
  return info(policy.format({name, kind, 1, tied}, WeightFormat::kBF16)).name;
}

std::string chosen_by_class(const Policy& policy) {
  std::string formats;
  for (int kind = 0; kind < kTensorClasses; ++kind) formats += chosen(policy, static_cast<TensorClass>(kind)) + " ";
  return formats;
}

TEST(Policy, KeepsFragileClassesWiderUnlessTold) {
  EXPECT_EQ(chosen_by_class({"exact", ""}), "bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 ");
  EXPECT_EQ(chosen_by_class({"q4", ""}), "q4 q4 q4 q4 q4 q4 q8 q6_0 q6 q6 bf16 bf16 bf16 ");
  EXPECT_EQ(chosen_by_class({"q2", ""}), "q2 q2 q2 q2 q2 q2 q8 q6_0 q6 q6 bf16 bf16 bf16 ");
  EXPECT_EQ(chosen_by_class({"q4_0", ""}), "q4_0 q4_0 q4_0 q4_0 q4_0 q4_0 q8_0 q6_0 q6_0 q6_0 bf16 bf16 bf16 ");
  EXPECT_EQ(chosen_by_class({"q8", ""}), "q8 q8 q8 q8 q8 q8 q8 q8_0 q8 q8_0 bf16 bf16 bf16 ");
  EXPECT_EQ(chosen({"q8,head=q8", ""}, TensorClass::kHead), "q8");
  EXPECT_EQ(chosen_by_class({"q4,head=q4,ple_projections=exact,*=q6", ""}),
            "q6 q6 q6 q6 q6 q6 q6 q6_0 q6 q6 bf16 bf16 bf16 ");
  EXPECT_EQ(chosen_by_class({"q4, head=q4, ple_projections = exact", ""}),
            "q4 q4 q4 q4 q4 q4 bf16 q6_0 q6 q4 bf16 bf16 bf16 ");
  EXPECT_EQ(chosen_by_class({"sliding_mlp=q4,mlp=q8", ""}),
            "bf16 bf16 q4 q8 q8 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 ");
  EXPECT_EQ(chosen_by_class({"attention=q8,global_attention=q4", ""}),
            "q8 q4 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 ");
}

TEST(Policy, TheLastMatchingOverrideWins) {
  const Policy policy("q4,*.down_proj=q6,layers.1.*=q8,mlp=exact", "");
  EXPECT_EQ(chosen(policy, TensorClass::kMlp, "layers.1.mlp.down_proj"), "q8");
  EXPECT_EQ(chosen(policy, TensorClass::kMlp, "layers.10.mlp.down_proj"), "q6");
  EXPECT_EQ(chosen(policy, TensorClass::kMlp, "layers.10.mlp.up_proj"), "bf16");
}

TEST(Policy, ATiedHeadAnswersToBothNames) {
  const auto tied = [](const char* text) { return chosen({text, ""}, TensorClass::kHead, "lm_head", "embed_tokens"); };
  EXPECT_EQ(tied("q4,embedding=q8"), "q8");
  EXPECT_EQ(tied("q4,head=q4,embedding=q8"), "q4");
  EXPECT_EQ(tied("q4,embed_*=exact"), "bf16");
}

TEST(Policy, TheCacheFollowsTheWeightsUnlessTold) {
  EXPECT_EQ(Policy("exact,head=exact", "").kv().name(), "f32");
  EXPECT_EQ(Policy("head=q8", "").kv().name(), "f16");
  EXPECT_EQ(Policy("q4,kv=f32", "").kv().name(), "f32");
  EXPECT_EQ(Policy(R"({"kv": "f32"})", "f16").kv().name(), "f16");
}

TEST(Policy, ReadsTheFileThatItWrites) {
  const std::string sample = test_data("policies/version-1.json").string();
  const Policy inline_form("q4,sliding_attention=q6,ple_table=exact,layers.0.*=q8,*.down_proj=q6,kv=f32", "");
  EXPECT_EQ(Json::parse(inline_form.to_json(), "").dump(), Json::read(sample).dump());
  EXPECT_EQ(Policy(sample, "").to_json(), inline_form.to_json());
  EXPECT_EQ(chosen_by_class({sample, ""}), "q6 q4 q4 q4 q4 q4 q8 bf16 q6 q6 bf16 bf16 bf16 ");
  const Policy quoted(R"(a."b\=q8)", "");
  EXPECT_EQ(Policy(quoted.to_json(), "").to_json(), quoted.to_json());
}

TEST(Policy, ErrorsNameTheKeyAndTheValidValues) {
  const auto refused = [](const std::string& text, std::initializer_list<std::string_view> parts) {
    return fails_with([&] { Policy(text, ""); }, parts);
  };
  EXPECT_TRUE(refused("q55", {"q55", "exact, q8", ".json"}));
  EXPECT_TRUE(refused("", {"exact, q8"}));
  EXPECT_TRUE(refused("q4,q8", {"\"q8\"", "KEY=FORMAT"}));
  EXPECT_TRUE(refused("q4,", {"KEY=FORMAT"}));
  EXPECT_TRUE(refused("q4,heads=q8", {"\"heads\"", "sliding_attention", "ple_table"}));
  EXPECT_TRUE(refused("q4,positions=q8", {"\"positions\""}));
  EXPECT_TRUE(refused("q4,head=f16", {"head is \"f16\"", "exact, q8"}));
  EXPECT_TRUE(refused("q4,kv=q77", {"q77", "f16"}));
  EXPECT_TRUE(refused(R"({"mpl": "q4"})", {"mpl", "global_mlp", "overrides"}));
  EXPECT_TRUE(refused(R"({"mlp": 4})", {"mlp", "exact, q8"}));
  EXPECT_TRUE(refused(R"({"version": 2, "new": 1})", {"version is 2", "Update"}));
  EXPECT_TRUE(refused(R"({"overrides": {"a": "q4"}})", {"overrides", "\"match\""}));
  EXPECT_TRUE(refused(R"({"overrides": [{"match": "a", "format": "4"}]})", {"overrides[0].format", "exact, q8"}));
  EXPECT_TRUE(refused(R"({"overrides": [{"name": "a"}]})", {"overrides[0].name", "match and format"}));
  const TempFolder folder;
  EXPECT_TRUE(refused(folder.write("p.json", R"({"head": "q9"})").string(), {"p.json", "head is \"q9\"", "exact, q8"}));
  EXPECT_TRUE(refused((folder.path() / "absent.json").string(), {"absent.json"}));
}

TEST(Policy, EveryMatrixHasAUniqueNameAClassAndALayer) {
  for (const auto& folder : std::filesystem::directory_iterator(test_data("models"))) {
    const ModelGraph model = describe_model(Checkpoint(folder.path()), LoadOptions{});
    std::set<std::string> names;
    for (const MatrixRole& role : model.roles) names.insert(role.name);
    EXPECT_EQ(names.size(), model.graph.matrices.size()) << folder.path();
  }
  const Checkpoint windowed(test_data("models/qwen2-layer-types"));
  const ModelGraph model = describe_model(windowed, LoadOptions{.weights = "sliding_attention=q4,*.1.*.up_proj=q8"});
  for (std::size_t id = 0; id < model.roles.size(); ++id) {
    const MatrixRole& role = model.roles[id];
    EXPECT_EQ(role.layer, role.name.starts_with("layers.") ? role.name[7] - '0' : -1) << role.name;
    const bool sliding = role.layer >= 0 && model.graph.caches[role.layer].window != 0;
    const WeightFormat format = model.graph.matrices[id].format;
    EXPECT_EQ(format == WeightFormat::kQ4, sliding && role.name.find("self_attn") != std::string::npos) << role.name;
    EXPECT_EQ(format == WeightFormat::kQ8, role.name == "layers.1.mlp.up_proj") << role.name;
  }
  EXPECT_TRUE(fails_with([&] { describe_model(windowed, LoadOptions{.weights = "q4,model.layers.0.*=q8"}); },
                         {"model.layers.0.*", "matches no matrix", "layers.0.mlp.up_proj"}));
}

}  // namespace
}  // namespace strop
