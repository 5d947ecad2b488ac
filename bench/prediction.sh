#!/usr/bin/env bash
# The step time that --dry_run predicts against the measured one; --help gives the flags.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "$0")")/../scripts/lib.sh"

ensure_built
exec python3 -u "$ROOT/bench/prediction.py" --quartet "$QUARTET" "$@"
