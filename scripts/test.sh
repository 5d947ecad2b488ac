#!/usr/bin/env bash
# Sets up, builds and runs the tests, which need neither Python nor the Hub.
#   --sanitizers   under AddressSanitizer and UndefinedBehaviorSanitizer
#   --long         then also the checks on real models, which need both
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "$0")")/lib.sh"

preset=release long=false
for flag; do
    case $flag in
    --sanitizers) preset=sanitizers ;;
    --long) long=true ;;
    *)
        note "usage: $(basename "$0") [--sanitizers] [--long]"
        exit 2
        ;;
    esac
done

note "Building the tests ($preset)"
build "$preset" all
log=$(mktemp)
trap 'rm -f "$log"' EXIT
status=0
(cd "$ROOT" && ctest --preset "$preset" --no-tests=error --verbose) >"$log" || status=$?

# CTest counts programs. This counts the tests within them, and shows all that a failed one said.
awk '
    /^ *Start +[0-9]+:/ { said = ""; failures = 0 }
    /^[0-9]+: / { said = said $0 "\n" }
    /^[0-9]+: \[       OK \]/ { passed++ }
    /^[0-9]+: \[  SKIPPED \] [a-z]/ && !skips[$0]++ { skipped++; print "skipped: " $NF }
    /^[0-9]+: \[  FAILED  \] [a-z]/ && !fails[$0]++ { failures++ }
    /^ *[0-9]+\/[0-9]+ Test / {
        if ($0 !~ / Passed /) { printf "%s", said; failed += failures ? failures : 1 }
        print
    }
    END { printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped }
' "$log"
((status == 0)) || exit 1

if $long; then
    "$ROOT/tests/long.sh"
fi
