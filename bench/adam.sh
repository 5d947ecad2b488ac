#!/usr/bin/env bash
# Times Quartet's `adam` op against DeepSpeed's CPU-Adam, and fails unless it is 1.2 times as fast.
#
#   bench/adam.sh [--parameters N] [--threads N] [--rounds N]
#
# The work is one whole AdamW update of 2^27 fp32 parameters: scale the gradient, step, and write
# the bf16 copy. Neither side clears the gradient: an offloaded one is only marked as zero.
#
# DeepSpeed's op is compiled once, for this processor's vector width. It gets the same threads as
# Quartet and, like Quartet, huge pages. It runs in two ways, and the faster counts:
#   three passes   mul_(), step() and copy_()
#   fused          step(grad_scale=..., bf16_copy=...), which its AVX2 kernel cannot do whole; the
#                  copy is then a second pass
#
# The contenders take turns for several rounds. In its turn, each starts from the same weights in
# fresh memory and applies the same updates. The first update, which touches the pages, and the
# filling of gradients are not timed. A contender's time is the median over all rounds. After each
# round, a sample of the masters must agree, and each bf16 copy must be its master, rounded.
#
# It needs about 3 GB of memory. Keep the machine otherwise idle.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"

ensure_deepspeed() {
    local requirements=$ROOT/bench/adam/requirements.txt installed=$VENV/requirements-adam.txt
    cmp -s "$requirements" "$installed" && return
    note "Installing the packages of $requirements into $VENV"
    [[ -f $("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
        ensure_packages python3-dev
    DS_BUILD_OPS=0 "$PYTHON" -m pip install --quiet --disable-pip-version-check \
        -r "$requirements" -c "$ROOT/tests/oracle/requirements.txt" >&2 ||
        die "could not install the packages of $requirements"
    cp "$requirements" "$installed"
    note "The first run compiles DeepSpeed's op, which takes a minute or two."
}

export DS_ACCELERATOR=cpu THP_MEM_ALLOC_ENABLE=1 TORCH_EXTENSIONS_DIR=$VENV/torch_extensions
build release bench_adam
ensure_python
ensure_deepspeed
# PyTorch looks for ninja on the PATH.
PATH=$VENV/bin:$PATH exec "$PYTHON" -u "$ROOT/bench/adam/compare_adam.py" \
    --driver "$ROOT/build/bench/adam/bench_adam" "$@"
