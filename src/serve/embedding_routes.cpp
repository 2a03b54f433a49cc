#include <algorithm>
#include <numeric>

#include "base/base64.h"
#include "base/error.h"
#include "embed/passes.h"
#include "serve/routes.h"

namespace strop::serve {
namespace {

constexpr std::size_t kMostEmbeddingInputs = 2048;  // as at OpenAI
constexpr const char* kTruncateMember = R"("truncate": true)";

// Also refuses each member that is neither one of these options nor among `own_keys`.
EmbedOptions read_embed_options(const Json& body, std::initializer_list<std::string_view> own_keys) {
  constexpr std::string_view kShared[] = {"model", "user", "truncate", "prompt", "prompt_name"};
  body.for_each_member([&](const std::string& key, const Json& value) {
    if (value.is_null() || std::ranges::count(kShared, key) != 0 || std::ranges::count(own_keys, key) != 0) return;
    throw Refusal(400, "unsupported_parameter", fmt::format("{:.80} is not supported. Leave it out", key));
  });
  EmbedOptions options{.truncate = body["truncate"].boolean_or(false),
                       .dimensions = body["dimensions"].integer_or(0, 1, INT32_MAX)};
  if (!body["prompt"].is_null()) options.prompt = body["prompt"].string();
  if (!body["prompt_name"].is_null()) options.prompt_name = body["prompt_name"].string();
  return options;
}

std::vector<Json> texts_listed_in(const Json& list) {
  if (list.size() == 0 || list.size() > kMostEmbeddingInputs)
    list.reject(fmt::format("must have from 1 to {} entries, found {}", kMostEmbeddingInputs, list.size()));
  return list.elements();
}

// Checks every text before the request joins the queue.
Embeddings compute_pooled(Call& call, const ServedModel& served, int dimensions,
                          const std::function<std::vector<PooledInput>()>& make_inputs) {
  std::vector<PooledInput> inputs;
  try {
    inputs = make_inputs();
  } catch (const TextTooLong& error) {
    throw Refusal(400, "context_length_exceeded", error.what());
  }
  call.admit();
  Embeddings found = run_pooled(served.model, inputs, dimensions, call.request.poll);
  call.tally.prompt_tokens = static_cast<std::int64_t>(found.tokens);
  return found;
}

Reply reply_with_pooled(const ServedModel& served, const char* key, Report list, std::size_t tokens) {
  return reply_with(Report::record()
                        .add("object", "list")
                        .add("model", served.listing.name)
                        .add(key, std::move(list))
                        .add("usage", Report::record().add("prompt_tokens", tokens).add("total_tokens", tokens)));
}

PooledInput embedding_input(const InputMaker& maker, const Json& entry, const std::string& name) {
  if (entry.is_string()) return maker.of_text(entry.string(), name);
  if (!entry.is_array()) entry.reject("must be a text or a list of token ids");
  std::vector<TokenId> ids(entry.size());
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = entry.at(i).integer(0, INT32_MAX);
  return maker.of_ids(ids, name);
}

const std::string& document_text(const Json& document) {
  return document.is_object() ? document["text"].string() : document.string();
}

}  // namespace

Reply embeddings(Call& call) {
  const Json body = parse_body(call.request.body);
  const EmbedOptions options = read_embed_options(body, {"input", "encoding_format", "dimensions"});
  const std::string format = body["encoding_format"].string_or("float");
  if (format != "float" && format != "base64") body["encoding_format"].reject("must be float or base64");
  const Json input = body["input"];
  const bool is_single = !input.is_array() || (input.size() != 0 && input.at(0).is_number());
  const std::vector<Json> entries = is_single ? std::vector{input} : texts_listed_in(input);

  const ServedModel& served = call.use_model(body["model"].string_or(""), kEmbedders);
  const InputMaker maker(served.model, EmbedTask::kEmbed, options, kTruncateMember, call.request.poll);
  const Embeddings found = compute_pooled(call, served, options.dimensions, [&] {
    std::vector<PooledInput> inputs(entries.size());
    for (std::size_t i = 0; i < entries.size(); ++i)
      inputs[i] = embedding_input(maker, entries[i], is_single ? "input" : fmt::format("input[{}]", i));
    return inputs;
  });

  Report data = Report::list();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto row = std::span(found.values).subspan(i * found.width, found.width);
    Report entry = Report::record().add("object", "embedding").add("index", i);
    entry.add("embedding", format == "float" ? Report::list(row) : Report(to_base64(std::as_bytes(row))));
    data.push(std::move(entry));
  }
  return reply_with_pooled(served, "data", std::move(data), found.tokens);
}

Reply rerank_documents(Call& call) {
  const Json body = parse_body(call.request.body);
  const EmbedOptions options = read_embed_options(body, {"query", "documents", "top_n", "return_documents"});
  const std::vector<Json> documents = texts_listed_in(body["documents"]);
  const std::size_t most = body["top_n"].integer_or(INT32_MAX, 1, INT32_MAX);
  const bool returns_documents = body["return_documents"].boolean_or(false);

  const ServedModel& served = call.use_model(body["model"].string_or(""), kRerankers);
  const InputMaker maker(served.model, EmbedTask::kRerank, options, kTruncateMember, call.request.poll);
  const Embeddings found = compute_pooled(call, served, 0, [&] {
    const std::vector<TokenId> query = maker.query_ids(body["query"].string());
    std::vector<PooledInput> inputs(documents.size());
    for (std::size_t i = 0; i < documents.size(); ++i)
      inputs[i] = maker.of_pair(query, document_text(documents[i]), fmt::format("documents[{}]", i));
    return inputs;
  });

  std::vector<std::size_t> order(documents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return -found.values[index]; });
  order.resize(std::min(order.size(), most));
  Report results = Report::list();
  for (const std::size_t index : order) {
    Report result = Report::record().add("index", index).add("relevance_score", found.values[index]);
    if (returns_documents) result.add("document", Report::record().add("text", document_text(documents[index])));
    results.push(std::move(result));
  }
  return reply_with_pooled(served, "results", std::move(results), found.tokens);
}

}  // namespace strop::serve
