#!/usr/bin/env bash
# Fuzzes the parsers with libFuzzer, under AddressSanitizer and UndefinedBehaviorSanitizer.
#
#   tests/fuzz/run.sh [SECONDS] [TARGET...]     default: 600 seconds for each target, one at a time
#
# What a run learns stays in build/fuzz/runs/TARGET/corpus, and the next starts from there. An input
# that fails is left beside it; `build/fuzz/tests/fuzz/fuzz_TARGET FILE` runs that one alone.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "$0")")/../../scripts/lib.sh"
cd "$ROOT"

seconds=600
[[ ! ${1:-} =~ ^[0-9]+$ ]] || { seconds=$1 && shift; }
targets=("$@")
((${#targets[@]})) || mapfile -t targets < <(ls tests/fuzz/corpus)
for target in "${targets[@]}"; do
    [[ -d tests/fuzz/corpus/$target ]] || die "$target is no target; see tests/fuzz/corpus"
done

ensure_packages clang-14 libclang-rt-14-dev libomp-14-dev
build fuzz "${targets[@]/#/fuzz_}"

TMPDIR=$(mktemp -d -p /dev/shm) # the parsers take paths
trap 'rm -rf "$TMPDIR"' EXIT
export TMPDIR OMP_NUM_THREADS=1 UBSAN_OPTIONS=print_stacktrace=1 ASAN_OPTIONS=allocator_may_return_null=1

declare -A PARSERS=(
    [arrow]='data/formats/arrow/*.c' [xlsx]='data/formats/xlsx/*.c' [yaml]='cli/config/*.c'
    [checkpoint]='orchestrator/*/*state.c' [config]='engine/*/config.c engine/model/family.c cli/deepspeed/config*.c'
    [checker]='reward/replies.c reward/final_answer.c reward/numbers.c' [jinja]='data/jinja/*.c'
    [parquet]='data/formats/parquet/footer.c' [pickle]='engine/weights/formats/*.c' [safetensors]='engine/weights/formats/safetensors.c engine/weights/formats/coded.c'
    [rows]='data/formats/*.c data/rows/*.c data/chat/*.[ch]' [tokenizer]='data/tokenizer/*.[ch]'
)

# dictionary TARGET: the words that its parser has in quotes, with and without them.
dictionary() {
    # shellcheck disable=SC2086 # patterns
    grep -ohE '"[][:alnum:]_.:<>|/[-]{2,40}"' ${PARSERS[$1]} | sort -u | sed 'p; s/"/\\"/g; s/.*/"&"/'
}

# fuzz TARGET FOLDER
fuzz() {
    local flags=(-max_total_time="$seconds" -max_len=8192 -timeout=20 -rss_limit_mb=4096
        -entropic_scale_per_exec_time=1 -print_final_stats=1 -artifact_prefix="$2/" -dict="$2/dictionary")
    mkdir -p "$2/corpus"
    dictionary "$1" >"$2/dictionary" 2>"$2/log" || return
    TIMEFORMAT='seconds: %0R %0U %0S'
    { time "build/fuzz/tests/fuzz/fuzz_$1" "${flags[@]}" "$2/corpus" "tests/fuzz/corpus/$1"; } >"$2/log" 2>&1
}

summarise() {
    awk '/ cov: / { for (i = 1; i < NF; i++) if ($i == "cov:") edges = $(i + 1) }
        /number_of_executed_units/ { runs = $2 }
        /^seconds: / { printf "%d s (%d s of CPU), %d inputs, %d edges\n", $2, $3 + $4, runs, edges }' "$1"
}

failed=0
for target in "${targets[@]}"; do
    folder=build/fuzz/runs/$target verdict=passed
    fuzz "$target" "$folder" || { verdict=FAILED && ((++failed)) && tail -n 60 "$folder/log"; }
    echo "$verdict: $target, $(summarise "$folder/log")"
done
echo "$((${#targets[@]} - failed)) passed, $failed failed, 0 skipped"
((failed == 0))
