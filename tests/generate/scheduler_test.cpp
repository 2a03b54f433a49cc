#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

#include "strop/model.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop {
namespace {

using Prompt = std::vector<TokenId>;

Prompt random_prompt(std::mt19937& random, int count) {
  Prompt prompt(count);
  for (TokenId& id : prompt) id = random_int(random, 4, 50);
  return prompt;
}

Prompt joined(Prompt first, std::span<const TokenId> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<float> scores_of(const Generation& generation, std::size_t steps) {
  std::vector<float> scores;
  for (const StepLogprobs& step : std::span(generation.logprobs).first(std::min(steps, generation.logprobs.size()))) {
    scores.push_back(step.chosen);
    for (const TokenScore& likely : step.likeliest) scores.push_back(likely.score);
  }
  return scores;
}

double page_mb(const std::string& folder) {
  const Model model(folder, {.threads = 1});
  Stream stream = model.stream(Prompt{4}, {.max_tokens = 9, .min_tokens = 9});
  stream.next();
  return static_cast<double>(model.cache_usage().bytes) / 1e6;
}

struct Job {
  Prompt prompt;
  GenerateOptions options;
  Generation alone;
};

// Prompts begin with parts of a few stems, so that they share pages and whole earlier prompts.
std::vector<Job> random_jobs(const std::string& folder, int count, int longest_stem) {
  const Model alone(folder, {.threads = 1, .draft = "none"});
  std::mt19937 random(1);
  const std::vector<Prompt> stems{random_prompt(random, longest_stem), random_prompt(random, longest_stem)};
  std::vector<Job> jobs;
  while (std::ssize(jobs) < count) {
    Prompt prompt = stems[random_int(random, 0, 1)];
    prompt.resize(random_int(random, 1, 4) * longest_stem / 4);
    prompt = joined(prompt, random_prompt(random, random_int(random, 0, 1) * random_int(random, 1, 9)));
    GenerateOptions options{.max_tokens = random_int(random, 1, 45), .seed = jobs.size()};
    options.cache_scope = random_int(random, 0, 3) == 0 ? "other" : "";
    if (random_int(random, 0, 1) != 0) options.repetition_penalty = 1.3;
    if (alone.is_encoder_decoder() && random_int(random, 0, 1) != 0) {
      options.beams = 3;
    } else {
      options.temperature = random_int(random, 0, 1);
      options.logprobs = 2;
    }
    jobs.push_back({prompt, options, alone.generate(prompt, options)});
    alone.clear_cache();
  }
  return jobs;
}

struct Interruption {};

// A client may drop its stream, leave it unread during another request, or be interrupted inside a pass.
void act_as_client(const Model& model, std::span<const Job> jobs, int seed, int requests, std::atomic<int>& cached) {
  std::mt19937 random(seed);
  const auto any_job = [&]() -> const Job& { return jobs[random_int(random, 0, static_cast<int>(jobs.size()) - 1)]; };
  const Poll interrupt = [&] {
    if (random_int(random, 0, 40) == 0) throw Interruption();
  };
  for (int request = 0; request < requests; ++request) {
    const Job& job = any_job();
    const int drops_at = random_int(random, 0, 150);
    const int stalls_at = random_int(random, 0, 100);
    Stream stream = model.stream(job.prompt, job.options);
    const Generation& found = stream.result();
    for (int step = 0; step != drops_at && found.finish_reason == FinishReason::kNone; ++step) {
      if (step == stalls_at) {
        const Job& other = any_job();
        ASSERT_EQ(model.generate(other.prompt, other.options).ids, other.alone.ids);
      }
      try {
        stream.next(interrupt);
      } catch (const Interruption&) {
        continue;
      }
    }
    const std::size_t steps = found.finish_reason == FinishReason::kNone ? found.ids.size() : job.alone.ids.size();
    ASSERT_LE(steps, job.alone.ids.size());
    ASSERT_EQ(found.ids, Prompt(job.alone.ids.begin(), job.alone.ids.begin() + static_cast<int>(steps)));
    ASSERT_TRUE(same_bits(scores_of(found, steps), scores_of(job.alone, steps)));
    cached += found.cached_tokens;
  }
}

CacheUsage serve_clients(const Model& model, std::span<const Job> jobs, int clients, int requests) {
  std::atomic<int> cached = 0;
  {
    // These wait for their reader throughout, and make memory short however the threads are timed.
    std::vector<Stream> stalled;
    for (const Job& job : jobs) stalled.push_back(model.stream(job.prompt, job.options));
    stalled.back().next();
    std::vector<std::jthread> threads;
    for (int client = 0; client < clients; ++client)
      threads.emplace_back([&, client] { act_as_client(model, jobs, client, requests, cached); });
    threads.clear();
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      while (stalled[i].next()) {
      }
      EXPECT_EQ(stalled[i].result().ids, jobs[i].alone.ids);
    }
  }
  EXPECT_EQ(cached > 0, !model.is_encoder_decoder());
  model.clear_cache();
  const CacheUsage usage = model.cache_usage();
  EXPECT_EQ(usage.running + usage.waiting + usage.prefixes, 0);
  EXPECT_EQ(usage.bytes, 0U);
  return usage;
}

TEST(ThreadsShareAModel, AndEachRequestGetsWhatItGetsAlone) {
  for (const auto& [name, stem] : {std::pair{"models/llama", 260},
                                   {"models/mistral-long", 440},
                                   {"models/qwen3_5-moe", 40},
                                   {"translators/t5", 24}}) {
    SCOPED_TRACE(name);
    const std::string folder = test_data(name);
    const std::vector<Job> jobs = random_jobs(folder, 12, stem);
    const Model cramped(folder, {.threads = 1, .draft = folder, .parallel = 4, .cache_mb = 7 * page_mb(folder)});
    EXPECT_GT(serve_clients(cramped, jobs, 5, 4).preemptions, 0U);
    EXPECT_EQ(serve_clients(Model(folder, {.threads = 2}), jobs, 5, 4).preemptions, 0U);
  }
}

TEST(ManyClients, ReturnEveryPage) {
  const std::string folder = test_data("models/llama");
  const Model model(folder, {.threads = 1, .parallel = 16, .cache_mb = 30 * page_mb(folder)});
  serve_clients(model, random_jobs(folder, 16, 40), 32, 32);
}

TEST(Batches, GiveEachPromptItsOwnResultInFewPasses) {
  const Model model(test_data("models/llama"), {.threads = 1, .draft = "none", .parallel = 8});
  std::mt19937 random(3);
  std::vector<Prompt> prompts;
  for (int i = 0; i < 16; ++i) prompts.push_back(random_prompt(random, 2 + i));
  const GenerateOptions options{.max_tokens = 40, .min_tokens = 40, .temperature = 1, .seed = 5};
  int polls = 0;
  int most_running = 0;
  const std::vector<Generation> batch = model.generate_batch(prompts, options, [&] {
    ++polls;
    most_running = std::max(most_running, model.cache_usage().running);
  });
  // There is a poll for each token, and one for each pass.
  EXPECT_EQ(polls - 16 * 40, 2 * 40);
  EXPECT_EQ(most_running, 8);
  for (std::size_t i = 0; i < prompts.size(); ++i) EXPECT_EQ(batch[i].ids, model.generate(prompts[i], options).ids);
  prompts[11] = {100000};
  EXPECT_TRUE(fails_with([&] { model.generate_batch(prompts, options); }, {"prompt 12 of 16", "100000"}));
  EXPECT_TRUE(model.generate_batch({}).empty());
}

TEST(Batches, ReadASharedPromptOnce) {
  const Model model(test_data("models/llama"), {.threads = 1});
  std::mt19937 random(4);
  const std::vector<Generation> batch =
      model.generate_batch(std::vector(3, random_prompt(random, 300)), {.max_tokens = 9});
  EXPECT_EQ((std::vector{batch[0].cached_tokens, batch[1].cached_tokens, batch[2].cached_tokens}),
            (std::vector{0, 299, 299}));
}

TEST(Batches, ReadALongPromptBetweenAnotherStreamsTokens) {
  const Model model(test_data("models/llama"), {.threads = 1, .draft = "none"});
  std::mt19937 random(5);
  Stream writing = model.stream(Prompt{4, 5}, {.max_tokens = 30, .min_tokens = 30});
  writing.next();
  Stream reading = model.stream(random_prompt(random, 2000), {.max_tokens = 1});
  reading.next();
  int passes = 0;
  for (int token = 0; token < 2000 / 256; ++token) writing.next([&] { ++passes; });
  EXPECT_EQ(passes, 2000 / 256) << "only the polls of next() itself, since the tokens were there already";
}

class CachedPrefixes : public testing::Test {
 protected:
  int cached(const Prompt& prompt, const std::string& scope = "") const {
    return model.generate(prompt, {.max_tokens = 1, .stop_ids = {kEndOfTurn}, .cache_scope = scope}).cached_tokens;
  }

  static constexpr TokenId kEndOfTurn = 3;
  const Model model{test_data("models/llama"), {.threads = 1}};
  std::mt19937 random{6};
};

TEST_F(CachedPrefixes, ConfirmNoPartOfAMessage) {
  const Prompt system = joined(random_prompt(random, 20), {{kEndOfTurn}});
  const Prompt secret = joined(system, random_prompt(random, 150));
  EXPECT_EQ(cached(secret), 0);
  for (const int right : {5, 21, 22, 23, 127, 128, 129, 170}) {
    const Prompt guess = joined({secret.begin(), secret.begin() + right}, {{51}});
    EXPECT_EQ(cached(guess), right < 21 ? 0 : right < 128 ? 21 : 128) << right;
  }
  const int kept = model.cache_usage().prefixes;
  EXPECT_EQ(cached({secret.begin(), secret.begin() + 30}), 21);
  EXPECT_EQ(model.cache_usage().prefixes, kept + 1) << "a right guess is kept like any other";
  EXPECT_EQ(cached(secret), 170);
  EXPECT_EQ(cached(joined(secret, {{51}})), 171);
  EXPECT_EQ(cached(secret, "another key"), 0);
}

TEST_F(CachedPrefixes, HoldThreeChatsWithShortRequestsBetween) {
  std::vector<Prompt> chats(3);
  for (int turn = 0; turn < 4; ++turn) {
    for (Prompt& chat : chats) {
      const int earlier = static_cast<int>(chat.size());
      chat = joined(chat, random_prompt(random, 50));
      const Generation answer = model.generate(chat, {.max_tokens = 20, .min_tokens = 20});
      // The last token of an answer was never fed.
      EXPECT_EQ(answer.cached_tokens, std::max(earlier - 1, 0));
      chat = joined(chat, answer.ids);
      for (int request = 0; request < 5; ++request) cached(random_prompt(random, 8));
    }
  }
}

TEST_F(CachedPrefixes, OfARecurrentModelEndAtItsSnapshots) {
  for (const char* name : {"qwen3_5", "granitemoehybrid", "lfm2"}) {
    SCOPED_TRACE(name);
    const Model hybrid(test_data("models") / name, {.threads = 1});
    const Model fresh(test_data("models") / name, {.threads = 1, .draft = "none"});
    const auto ask = [&](const Prompt& prompt, std::size_t expected) {
      const GenerateOptions options{.max_tokens = 20, .min_tokens = 20, .stop_ids = {kEndOfTurn}};
      const Generation answer = hybrid.generate(prompt, options);
      EXPECT_EQ(answer.cached_tokens, static_cast<int>(expected));
      fresh.clear_cache();
      EXPECT_EQ(answer.ids, fresh.generate(prompt, options).ids);
      return joined(prompt, answer.ids);
    };
    const auto with_message = [&](const Prompt& chat) {
      return joined(joined(chat, random_prompt(random, 30)), {{kEndOfTurn}});
    };
    const Prompt system = with_message({});
    const Prompt asked = with_message(system);
    const Prompt first = joined(asked, {{7, 8}});
    const Prompt answered = ask(first, 0);
    ask(with_message(answered), answered.size() - 1);
    // A template may drop the start of an earlier answer, as Qwen's does with the reasoning.
    ask(with_message(joined(asked, {{9}})), asked.size());
    ask(with_message(system), system.size());
    ask(system, system.size() - 1);
  }
}

TEST_F(CachedPrefixes, StayWithinTheirBudget) {
  const double page = page_mb(test_data("models/llama"));
  const Model small(test_data("models/llama"), {.threads = 1, .cache_mb = 8 * page});
  for (int request = 0; request < 20; ++request) small.generate(random_prompt(random, 9), {.max_tokens = 2});
  EXPECT_EQ(small.cache_usage().prefixes, 4);
  EXPECT_DOUBLE_EQ(static_cast<double>(small.cache_usage().bytes) / 1e6, 4 * page);
}

TEST(ThreadsShareAModel, ButNotWithAForkedChild) {
  std::optional<Model> model(std::in_place, test_data("models/llama"), LoadOptions{.threads = 2});
  const Prompt prompt{4, 5, 6};
  const Generation expected = model->generate(prompt);
  const auto child_status = [&] {
    const pid_t child = ::fork();
    if (child == 0) {
      ::alarm(20);
      const bool refuses =
          fails_with([&] { ::_exit(model->generate(prompt).ids == expected.ids ? 0 : 1); }, {"forked"});
      model.reset();
      ::_exit(refuses ? 2 : 3);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  };
  EXPECT_EQ(child_status(), 0);
  std::latch inside(1);
  std::latch forked(1);
  int polls = 0;
  const std::jthread busy([&] {
    model->generate(prompt, {}, [&] {
      if (++polls != 2) return;
      inside.count_down();
      forked.wait();
    });
  });
  inside.wait();
  EXPECT_EQ(child_status(), 2);
  forked.count_down();
}

}  // namespace
}  // namespace strop
