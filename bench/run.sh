#!/usr/bin/env bash
# Times Quartet against its peers; README.md gives the method, and --help the flags.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"

ensure_built
ensure_python
exec "$PYTHON" -u "$ROOT/bench/compare.py" --quartet "$QUARTET" "$@"
