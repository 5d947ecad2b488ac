#!/usr/bin/env bash
# The swap's threads, prefetching and the signal handler under ThreadSanitizer.
#
#     tests/e2e/checkpoint/tsan.sh [BUILD_FOLDER]
#
# libgomp is not instrumented, so there is one OpenMP thread. What the kernel itself writes into a
# buffer is beyond the sanitizer; the placement tests hold that to bit equality instead.
set -euo pipefail

root=$(cd "$(dirname "$(readlink -f "$0")")/../../.." && pwd)
build=$(readlink -m "${1:-$root/build/tsan}")
fixture=$root/tests/fixtures/checkpoint-v1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    tail -n 60 "$work/log"
    echo "FAILED: $1"
    exit 1
}

{
    cmake -S "$root" -B "$build" -DCMAKE_BUILD_TYPE=None -DQUARTET_CUDA=OFF -DQUARTET_TESTS=OFF \
        -DCMAKE_C_FLAGS="-O1 -g1 -fsanitize=thread" -DCMAKE_EXE_LINKER_FLAGS=-fsanitize=thread &&
        cmake --build "$build" --target quartet --parallel "${JOBS:-$(nproc)}" &&
        "${CC:-cc}" -D_GNU_SOURCE -shared -fPIC -o "$work/unseen_locks.so" "$root/tests/e2e/checkpoint/unseen_locks.c"
} >"$work/log" 2>&1 || fail "the build"

export OMP_NUM_THREADS=1 QUARTET_VERBOSE=1 TSAN_OPTIONS="halt_on_error=1 exitcode=66"
echo '{"aio": {"thread_count": 3, "block_size": 4096, "queue_depth": 4}}' >"$work/aio.json"
# Older sanitizers cannot start under the address randomisation of newer kernels.
launch=(env)
setarch -R true 2>/dev/null && launch=(setarch -R env)
ppo=("$build/quartet" ppo --actor_model_name_or_path "$fixture/policy"
    --critic_model_name_or_path "$fixture/judge" --data_path "$fixture/rows.jsonl"
    --max_prompt_seq_len 8 --max_answer_seq_len 6 --enable_ema --threads 1 --offload
    --actor_zero_stage 3 --critic_zero_stage 3 --offload_reference_model --offload_reward_model
    --aio_config "$work/aio.json" --save_steps 2 --lr_scheduler_type constant --resume)

checkpoints() {
    grep -c "saved the checkpoint" "$work/log" || true
}

for signal in INT TERM USR1; do
    : >"$work/log"
    "${launch[@]}" "${ppo[@]}" --max_steps 1000000 --output_dir "$work/out" >>"$work/log" 2>&1 &
    while kill -0 $! 2>/dev/null && (($(checkpoints) < 3)); do sleep 0.05; done
    kill -s "$signal" $! || fail "the run ended before SIG$signal"
    status=0 && wait $! || status=$?
    ((status == 75)) || fail "SIG$signal gave exit $status"
done
steps=$(($(grep -c '"train"' "$work/out/metrics.jsonl") + 20))
"${launch[@]}" "${ppo[@]}" --max_steps "$steps" --output_dir "$work/out" >"$work/log" 2>&1 ||
    fail "the resumed run"
echo "passed: $steps offloaded steps, with saves, three signals and three resumes"

"${launch[@]}" LD_PRELOAD="$work/unseen_locks.so" "${ppo[@]}" --max_steps 20 \
    --output_dir "$work/planted" >"$work/log" 2>&1 || true
grep -q "SUMMARY: ThreadSanitizer: data race .*engine/swap/" "$work/log" ||
    fail "with the locks hidden from it, the sanitizer saw no race in the swap"
echo "passed: with the locks hidden from it, the sanitizer reports a race in the swap"
