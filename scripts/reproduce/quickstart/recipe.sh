#!/usr/bin/env bash
# The quickstart as a user runs it, and then $OUTPUT_DIR/figures.json.
# scripts/reproduce.sh starts it, and sets the variables in capitals.
set -euo pipefail

"$ROOT/scripts/quickstart.sh" "$OUTPUT_DIR" --seed "$SEED"
"$PYTHON" "$EXAMPLE_DIR/read_metrics.py" "$OUTPUT_DIR"
