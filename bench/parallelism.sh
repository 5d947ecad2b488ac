#!/usr/bin/env bash
# Estimates how well a step divides among more cores than there are; README.md gives the method.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"

ensure_built
build release bench_spans
ensure_python
exec "$PYTHON" -u "$ROOT/bench/parallelism.py" --quartet "$QUARTET" \
    --library "$ROOT/build/bench/parallelism/libbench_spans.so" "$@"
