#!/usr/bin/env bash
# Times the swap against fio: sequential O_DIRECT transfers on libaio, with the same settings.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"

TARGET_PERCENT=90
MILLISECONDS=1000 # for which each side goes round its file, in each direction

usage() {
    cat <<EOF
Usage: bench/swap.sh [--nvme_path DIR] [--aio_config FILE] [--io_size SIZE] [--rounds N]

  --nvme_path DIR    a folder on the drive to measure (default: build/)
  --aio_config FILE  the settings of both sides (default: the swap's own)
  --io_size SIZE     the size of the file, with K, M or G (default: 512M)
  --rounds N         the sides take turns, and medians are compared (default: 5)

Fails unless the swap reaches $TARGET_PERCENT% of fio's rate, both writing and reading.
Set BENCH_SWAP to run another build of the swap's side.
EOF
}

folder=$ROOT/build io_size=512M rounds=5 config=()
while (($# > 0)); do
    [[ $1 == -h || $1 == --help ]] && usage && exit
    (($# > 1)) || die "$1 needs a value; see --help"
    case $1 in
    --nvme_path) folder=$2 ;;
    --aio_config) config=("$2") ;;
    --io_size) io_size=$2 ;;
    --rounds) rounds=$2 ;;
    *) die "unknown option $1; see --help" ;;
    esac
    shift 2
done
[[ $rounds =~ ^[1-9][0-9]*$ ]] || die "--rounds must be a positive number"
bytes=$(numfmt --from=iec "$io_size") || die "--io_size must be a size, such as 512M"

ensure_packages fio
[[ -n ${BENCH_SWAP:-} ]] || build release bench_swap
BENCH_SWAP=${BENCH_SWAP:-$ROOT/build/bench/swap/bench_swap}

settings=$("$BENCH_SWAP" settings "${config[@]}")
read -r block depth single_submit overlap workers <<<"$settings"
share=$((bytes / workers / block * block)) # fio gives each of its jobs a slice of the file
((share > 0)) || die "--io_size must hold a block for each worker"
bytes=$((share * workers))

scratch=$(mktemp -d "$folder/swap-bench.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

# fio_pass write|read [OPTION...]: prints bytes a second.
# The tunable (glibc 2.35) puts fio's buffers on huge pages, as the swap's are. On small pages a
# request has hundreds of segments, which on a virtual disk can slow fio several times over.
fio_pass() {
    local field=7 # of the terse format, in KiB/s
    [[ $1 == write ]] && field=48
    GLIBC_TUNABLES=glibc.malloc.hugetlb=1 fio --name=swap --directory="$scratch" --filename=fio \
        --rw="$1" "${@:2}" --ioengine=libaio --direct=1 \
        --thread --numjobs="$workers" --size="$share" --offset_increment="$share" \
        --bs="$block" --iodepth="$depth" --iodepth_low=$((overlap ? depth : 1)) \
        --iodepth_batch_submit=$((single_submit ? 1 : depth)) \
        --iodepth_batch_complete_min=1 --iodepth_batch_complete_max="$depth" \
        --scramble_buffers=0 --group_reporting --output-format=terse --terse-version=3 |
        awk -F';' -v field=$field '$1 == 3 && $field > 0 { printf "%.0f\n", $field * 1024; ok = 1 }
                                   END { exit !ok }'
}

# Each side starts on a fresh, preallocated file, and writes it once before it is timed.
time_fio() {
    local written read
    # The ramp keeps fio's start-up and page faults out of its rate.
    local timed=(--time_based --ramp_time=200ms --runtime="${MILLISECONDS}ms")
    fallocate --length "$bytes" "$scratch/fio"
    fio_pass write >/dev/null
    written=$(fio_pass write "${timed[@]}")
    read=$(fio_pass read "${timed[@]}")
    rm "$scratch/fio"
    echo "$written $read" >>"$scratch/fio.rates"
}

time_swap() {
    "$BENCH_SWAP" "$scratch" "$bytes" "$MILLISECONDS" "${config[@]}" >>"$scratch/swap.rates"
}

# spread SIDE COLUMN: prints the median, the least and the most, in GB/s.
spread() {
    cut -d' ' -f"$2" "$scratch/$1.rates" | sort -n | awk '
        { rate[NR] = $1 / 1e9 }
        END { print (rate[int((NR + 1) / 2)] + rate[int(NR / 2) + 1]) / 2, rate[1], rate[NR] }'
}

# compare DIRECTION COLUMN: prints a row, and fails on a miss.
compare() {
    echo "$1 $(spread swap "$2") $(spread fio "$2")" | awk -v target=$TARGET_PERCENT '{
        percent = 100 * $2 / $5
        met = percent >= target
        printf "%-5s  swap %.2f GB/s (%.2f to %.2f)  fio %.2f GB/s (%.2f to %.2f)  %.1f%%  %s\n",
            $1, $2, $3, $4, $5, $6, $7, percent, met ? "met" : "MISSED"
        exit !met
    }'
}

echo "$bytes bytes in $folder: block_size $block, queue_depth $depth, workers $workers"
for ((round = 1; round <= rounds; round++)); do
    note "Round $round of $rounds"
    if ((round % 2)); then # neither side always follows the other
        time_swap
        time_fio
    else
        time_fio
        time_swap
    fi
done

missed=0
compare write 1 || missed=1
compare read 2 || missed=1
((missed == 0)) || die "the swap is below $TARGET_PERCENT% of fio"
