#!/usr/bin/env bash
# Times Quartet against its peers; README.md gives the method, and --help the flags.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"

ensure_built
# Set BENCH_MACHINE to run another build of it.
[[ -n ${BENCH_MACHINE:-} ]] || build release bench_machine
ensure_python
ensure_llamacpp
exec "$PYTHON" -u "$ROOT/bench/compare.py" --quartet "$QUARTET" \
    --llamacpp "$LLAMACPP/bin/llama-batched-bench" \
    --bench_machine "${BENCH_MACHINE:-$ROOT/build/bench/machine/bench_machine}" "$@"
