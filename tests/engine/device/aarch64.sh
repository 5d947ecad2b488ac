#!/usr/bin/env bash
# Compiles the CPU kernels for aarch64, where their vectors are NEON's, and checks them under qemu.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "$0")")/../../../scripts/lib.sh"

ensure_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
objects=$(mktemp -d)
trap 'rm -rf "$objects"' EXIT
cd "$ROOT"

# Only what the check reaches is linked, so none of the program's libraries is needed for aarch64.
for source in tests/engine/device/check_kernels.c engine/device/{.,cpu,cpu/vector}/*.c \
    base/{batch,dtype,file,log,machine,memory,random,status,text}.c; do
    [[ $source != */amx.c ]] || continue
    contraction=fast
    [[ $source == */vector/* && $source != */adam* ]] || contraction=off
    aarch64-linux-gnu-gcc -std=gnu11 -O2 -Wall -Wextra -Werror -fopenmp -ffunction-sections \
        -fno-math-errno -ffp-contract=$contraction -D_GNU_SOURCE -DVARIANT=portable -DLANES=4 -I. \
        -c "$source" -o "$objects/${source//[\/.]/_}.o"
done
aarch64-linux-gnu-gcc -fopenmp -Wl,--gc-sections "$objects"/*.o -lm -o "$objects/check_kernels"

aarch64-linux-gnu-objdump -d "$objects"/*packed_c.o | grep -c 'fmla.*\.4s' >/dev/null ||
    die "the matrix product has no NEON multiply-add"
qemu-aarch64 -L /usr/aarch64-linux-gnu "$objects/check_kernels"
