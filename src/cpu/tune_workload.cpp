#include "cpu/tune_workload.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "base/error.h"
#include "base/system.h"
#include "cpu/panels.h"
#include "cpu/replay.h"
#include "program/device_row.h"

namespace strop::tune {
namespace {

using cpu::Matmul;

std::size_t elements(int a, int b) { return static_cast<std::size_t>(a) * b; }

// Within [-1, 1], with full mantissas.
float draw(std::mt19937& random) { return static_cast<float>(static_cast<double>(random()) * 0x1p-31 - 1); }

// The rounding error of a correct fp32 sum grows with its length, and would pass the tolerance at a depth of thousands.
float weight_limit(int depth) { return std::min(1.0F, 1024.0F / static_cast<float>(depth)); }

// The system may grant more memory than it has, and then kill the process.
void require_memory(const Matmul& m) {
  const std::size_t bytes =
      4 * elements(m.rows, m.depth) + 6 * elements(m.depth, m.columns) + 16 * elements(m.rows, m.columns);
  const std::size_t installed = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  if (bytes > installed / 4 * 3) {
    fail("tuning {} takes {} MB, and this machine has {} MB. Choose a smaller shape", m.name(), bytes / 1000000,
         installed / 1000000);
  }
}

class GemmWorkload final : public Workload {
 public:
  GemmWorkload(const Matmul& m, const cpu::Kernels& kernels, int threads)
      : Workload(m), kernels_(kernels), pool_(threads), weights_(draw_gemm_weights(pool_)) {
    const std::size_t depth = m.depth;
    const std::size_t columns = m.columns;
    gemm_ = {input_.as<float>(), depth,  weights_.as<float>(), columns, output_.as<float>(), columns, m.rows,
             m.columns,          m.depth};
  }

  Call call(const cpu::Schedule& schedule, int /*count*/) override {
    return [this, schedule] { cpu::gemm(kernels_, gemm_, schedule, pool_); };
  }
  Call vendor_call(const Vendor& vendor, int /*count*/) override {
    return [this, &vendor] { vendor.multiply(gemm_); };
  }

 private:
  const cpu::Kernels& kernels_;
  ThreadPool pool_;
  Buffer weights_;
  cpu::Gemm gemm_{};
};

// A program of Linear ops. Each op takes the next of many copies of the weights, so they come from main memory.
class LinearWorkload final : public Workload {
 public:
  LinearWorkload(const Matmul& m, const cpu::Kernels& kernels, int threads)
      : Workload(m), device_(graph_, kernels, threads), tokens_(m.rows), stride_(round_up(m.layout().bytes(), 64)) {
    // About a millisecond, beside which starting the threads is nothing.
    const std::size_t work = elements(m.columns, m.depth) * (m.rows + 8);
    graph_.matrices.assign(std::clamp<std::size_t>(200'000'000 / work, 1, 32), m.layout());
    graph_.values = {{"input", m.depth}, {"output", m.columns}};
    device_.matrices.assign(graph_.matrices.size(), {m.layout(), {cpu::packed_panels(m.layout(), nullptr)}});
    fill_weights();
    compute_oracle_of_rounded_input();
  }

  int burst() const override { return static_cast<int>(graph_.matrices.size()); }

  Call call(const cpu::Schedule& schedule, int count) override {
    // Both values lie in the caller's buffers.
    Program program{.placements = {{.rows = Rows::kAll, .output = kInput, .width = matmul_.depth},
                                   {.rows = Rows::kAll, .output = kOutput, .width = matmul_.columns}},
                    .max_rows = matmul_.rows};
    for (MatrixId id = 0; id < count; ++id) {
      program.nodes.push_back({Linear{kInput, {}, {{.main = {id}, .output = kOutput}}}});
    }
    Call run = [this, count, replay = std::shared_ptr(cpu::make_replay(device_, std::move(program)))] {
      for (MatrixId id = 0; id < count; ++id) {
        device_.matrices[id].experts.front().data = weights_.data() + next_copy_++ % copies_ * stride_;
      }
      float* const buffers[] = {input_.as<float>(), output_.as<float>()};
      replay->run({tokens_, 0, buffers});
    };
    // An op looks its schedule up in its first run.
    device_.schedules = {};
    device_.schedules.add(matmul_, schedule);
    run();
    return run;
  }

 private:
  static constexpr ValueId kInput = 0;
  static constexpr ValueId kOutput = 1;

  void fill_weights() {
    // A model whose matrices are so small that this many fit in the cache fits there itself.
    constexpr std::size_t kMostCopies = 4096;
    const MatrixLayout layout = matmul_.layout();
    copies_ = std::min(ceil_div(std::max<std::size_t>(4 * cache_sizes().l3, 64U << 20), stride_), kMostCopies);
    weights_ = Buffer(copies_ * stride_);

    const WeightFormat stored = info(layout.format).is_float() ? layout.format : WeightFormat::kBF16;
    const std::size_t count = elements(layout.columns, layout.depth);
    const Buffer source(count * info(stored).element_bytes());
    std::mt19937 random(2);
    const auto next = [&, limit = weight_limit(layout.depth)] { return draw(random) * limit; };
    if (stored == WeightFormat::kF32) std::generate_n(source.as<float>(), count, next);
    if (stored == WeightFormat::kF16) std::generate_n(source.as<F16>(), count, [&] { return to_f16(next()); });
    if (stored == WeightFormat::kBF16) std::generate_n(source.as<BF16>(), count, [&] { return to_bf16(next()); });
    std::byte* first = weights_.data();
    pack_matrix({"random weights", source.data(), stored, static_cast<std::size_t>(layout.depth), 1}, layout, first,
                device_.pool);
    for (std::size_t copy = 1; copy < copies_; ++copy) std::memcpy(first + copy * stride_, first, layout.bytes());
  }

  // The oracle gets the inputs as the scalar table rounds them. Rounding would otherwise force a tolerance wide enough
  // to hide a wrong kernel.
  void compute_oracle_of_rounded_input() {
    const int depth = matmul_.depth;
    const auto encode = cpu::supported_kernels(0)->inputs[static_cast<int>(info(matmul_.layout().format).input)].encode;
    auto* input = input_.as<float>();
    const std::vector<float> original(input, input + elements(matmul_.rows, depth));
    std::vector<float> rounded(round_up(depth, kBlockDepth));
    for (int row = 0; row < matmul_.rows; ++row) {
      encode(input + elements(row, depth), depth, reinterpret_cast<std::byte*>(rounded.data()));
      std::copy_n(rounded.data(), depth, input + elements(row, depth));
    }
    compute_oracle(device_.pool,
                   [&](int column, float* out) { read_column(matmul_.layout(), weights_.data(), column, out); });
    std::ranges::copy(original, input);
  }

  void poison() override {
    Workload::poison();
    for (const Buffer& scratch : device_.scratch) std::fill_n(scratch.data(), scratch.size(), std::byte{0xFF});
  }

  Graph graph_;
  cpu::Device device_;
  Buffer weights_;
  std::vector<TokenId> tokens_;
  std::size_t stride_;
  std::size_t copies_ = 0;
  std::size_t next_copy_ = 0;
};

}  // namespace

std::unique_ptr<Workload> Workload::make(const Matmul& matmul, const cpu::Kernels& kernels, int threads,
                                         Device device) {
  require_memory(matmul);
  return device_row(device).tuning.make_workload(matmul, kernels, threads);
}

std::unique_ptr<Workload> make_cpu_workload(const Matmul& matmul, const cpu::Kernels& kernels, int threads) {
  if (matmul.weights) return std::make_unique<LinearWorkload>(matmul, kernels, threads);
  return std::make_unique<GemmWorkload>(matmul, kernels, threads);
}

Workload::Workload(const Matmul& matmul)
    : matmul_(matmul),
      input_(sizeof(float) * elements(matmul.rows, matmul.depth)),
      output_(sizeof(float) * elements(matmul.rows, matmul.columns)),
      expected_(elements(matmul.rows, matmul.columns)) {
  std::mt19937 random(1);
  std::generate_n(input_.as<float>(), elements(matmul.rows, matmul.depth), [&] { return draw(random); });
}

void Workload::compute_oracle(ThreadPool& pool, const std::function<void(int, float*)>& read_column) {
  constexpr int kWidth = 8;
  const std::size_t depth = matmul_.depth;
  pool.for_each(ceil_div(matmul_.columns, kWidth), [&](std::size_t strip, int) {
    const int first = static_cast<int>(strip) * kWidth;
    const int width = std::min(kWidth, matmul_.columns - first);
    std::vector<float> column(depth);
    std::vector<double> weights(depth * kWidth);
    for (int c = 0; c < width; ++c) {
      read_column(first + c, column.data());
      for (std::size_t k = 0; k < depth; ++k) weights[k * kWidth + c] = column[k];
    }
    for (std::size_t row = 0; row < static_cast<std::size_t>(matmul_.rows); ++row) {
      const float* input = input_.as<float>() + row * depth;
      double sums[kWidth]{};
      for (std::size_t k = 0; k < depth; ++k) {
#pragma GCC unroll 8
        for (int c = 0; c < kWidth; ++c) sums[c] += input[k] * weights[k * kWidth + c];
      }
      std::copy_n(sums, width, &expected_[row * matmul_.columns + first]);
    }
  });
}

Buffer Workload::draw_gemm_weights(ThreadPool& pool) {
  const std::size_t depth = matmul_.depth;
  const std::size_t columns = matmul_.columns;
  Buffer weights(sizeof(float) * depth * columns);
  auto* b = weights.as<float>();
  std::mt19937 random(2);
  std::generate_n(b, depth * columns, [&] { return draw(random) * weight_limit(matmul_.depth); });
  compute_oracle(pool, [&](int column, float* out) {
    for (std::size_t k = 0; k < depth; ++k) out[k] = b[k * columns + column];
  });
  return weights;
}

void Workload::poison() { std::fill_n(output_.as<float>(), expected_.size(), NAN); }

std::optional<std::string> Workload::check_values(const Call& call) {
  poison();
  call();
  collect();
  const float* output = output_.as<float>();
  for (std::size_t i = 0; i < expected_.size(); ++i) {
    if (std::abs(output[i] - expected_[i]) <= kTolerance * (1 + std::abs(expected_[i]))) continue;
    return fmt::format("row {}, column {} is {}, and the fp64 oracle has {:.7g}", i / matmul_.columns,
                       i % matmul_.columns, output[i], expected_[i]);
  }
  return std::nullopt;
}

std::optional<std::string> Workload::check_bits(const Call& call) {
  if (auto fault = check_values(call)) return fault;
  const float* output = output_.as<float>();
  if (default_output_.empty()) default_output_.assign(output, output + expected_.size());
  if (std::memcmp(output_.data(), std::as_bytes(std::span(default_output_)).data(), output_.size()) == 0) return {};
  return "its bits differ from the default schedule's";
}

}  // namespace strop::tune
