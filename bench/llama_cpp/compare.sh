#!/usr/bin/env bash
# Installs llama.cpp, compiled for this machine, and this checkout of Strop, then runs bench/llama_cpp/compare.py.
# STROP_BENCH_SCRIPT names another module to run.
# STROP_BENCH_ENV names an environment to use as it is, with nothing installed.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
environment=${STROP_BENCH_ENV:-$root/build/bench/llama-cpp-env}

if [[ -z ${STROP_BENCH_ENV:-} ]]; then
  [[ -x $environment/bin/pip ]] || python3 -m venv "$environment"
  # A cached wheel may have been compiled for another CPU.
  CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" "$environment/bin/pip" install --no-cache-dir \
    --no-binary llama-cpp-python llama-cpp-python==0.3.38 gguf==0.19.0 safetensors==0.8.0 >&2
  "$environment/bin/pip" install "$root" >&2
fi

export PATH=$environment/bin:$PATH PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
exec "$environment/bin/python" -m "${STROP_BENCH_SCRIPT:-bench.llama_cpp.compare}" "$@"
