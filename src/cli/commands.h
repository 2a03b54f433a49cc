#pragma once

#include "cli/command.h"

namespace strop::cli {

// Each is defined in the file of its name.
void add_run(Command& parent);
void add_translate(Command& parent);
void add_embed(Command& parent);
void add_rerank(Command& parent);  ///< in embed.cpp
void add_tokenize(Command& parent);
void add_inspect(Command& parent);
void add_quantize(Command& parent);
void add_sweep(Command& parent);
void add_capture(Command& parent);
void add_lens(Command& parent);
void add_tune(Command& parent);
void add_serve(Command& parent);
void add_pull(Command& parent);
void add_list(Command& parent);
void add_completion(Command& parent);
void add_bench_machine(Command& parent);
void add_bench_decode(Command& parent);
void add_bench_draft(Command& parent);
void add_bench_latency(Command& parent);
void add_bench_ple(Command& parent);
void add_bench_layers(Command& parent);
void add_bench_capture(Command& parent);
void add_bench_sparse(Command& parent);
void add_bench_store(Command& parent);
void add_store(Command& parent);

}  // namespace strop::cli
