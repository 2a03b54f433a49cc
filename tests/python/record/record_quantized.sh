#!/usr/bin/env bash
# Writes the sample of the quantised folder's format, with every format that is new to that version. Run it once for each new
# version, as `record_quantized.sh STROP v3`, and keep the old samples: Strop must go on reading them.
set -euo pipefail
data=$(dirname "${BASH_SOURCE[0]}")/../../data
"$1" quantize "$data/models/llama-tied" --no-calibrate -o "$data/quantized/$2" \
  -w 'q4,head=q8,*.q_proj=q6,*.k_proj=q5,*.up_proj=q3,*.gate_proj=q2,*.o_proj=q4_0,layers.0.self_attn.v_proj=exact'
