#!/usr/bin/env bash
# Times GRPO on long prompts against TRL, and checks a large rollout's memory; README.md gives the method.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"

ensure_built
ensure_python
exec "$PYTHON" -u "$ROOT/bench/grpo.py" --quartet "$QUARTET" "$@"
