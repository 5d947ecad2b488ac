#!/usr/bin/env bash
# Runs one example from start to end and checks its figures against the committed bands.
#
# An example is a folder of scripts/reproduce/: recipe.sh trains and measures, bands.toml says which
# figures pass, and data.txt, if the data does not ship, tells the user which it needs.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "$0")")/lib.sh"

examples=$ROOT/scripts/reproduce

usage() {
    cat <<EOF
usage: scripts/reproduce.sh EXAMPLE [--data_dir DIR] [--output_dir DIR] [--seed N] [--from_step N]
                            [--step1_args FLAGS] [--step2_args FLAGS] [--step3_args FLAGS]

  EXAMPLE        one of: $(for recipe in "$examples"/*/recipe.sh; do basename "${recipe%/*}"; done | xargs)
  --data_dir     the source data of sentiment or helpful (default: a copy from the Hugging Face Hub)
  --output_dir   where results go, replacing its step1 to step3 (default: ./output/EXAMPLE)
  --seed         seed of training and sampling (default: 1234)
  --from_step    2 or 3 reuses the earlier steps in the output folder (default: 1)
  --stepN_args   more flags for that step's trainer, in one quoted word; they override the recipe's
EOF
}

usage_error() {
    usage >&2
    echo "error: $1" >&2
    exit 2
}

example='' DATA_DIR='' OUTPUT_DIR='' SEED=1234 FROM_STEP=1 STEP1_ARGS='' STEP2_ARGS='' STEP3_ARGS=''
while (($#)); do
    case $1 in
    -h | --help) usage && exit 0 ;;
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
    --data_dir | --output_dir | --seed | --from_step | --step[123]_args)
        (($# > 1)) || usage_error "$1 needs a value"
        name=${1#--}
        printf -v "${name^^}" %s "$2"
        shift
        ;;
    -*) usage_error "unknown flag $1" ;;
    *)
        [[ -z $example ]] || usage_error "name one example, not '$example' and '$1'"
        example=$1
        ;;
    esac
    shift
done

[[ -n $example ]] || usage_error "name an example"
[[ -f $examples/$example/recipe.sh ]] || usage_error "there is no example '$example'"
[[ $SEED =~ ^[0-9]+$ ]] || usage_error "--seed takes a whole number, not '$SEED'"
[[ $FROM_STEP =~ ^[123]$ ]] || usage_error "--from_step takes 1, 2 or 3, not '$FROM_STEP'"

EXAMPLE_DIR=$examples/$example
OUTPUT_DIR=$(realpath -m -- "${OUTPUT_DIR:-output/$example}")

[[ -z $DATA_DIR || -f $EXAMPLE_DIR/data.txt ]] ||
    usage_error "the $example example brings its own data, and takes no --data_dir"
[[ -z $DATA_DIR || -d $DATA_DIR ]] ||
    die "the $example example has no data: $DATA_DIR is not a folder.
$(<"$EXAMPLE_DIR/data.txt")"
# Said before the build and the Python packages, which take minutes.
hub_cache=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}
cached_sets=("$hub_cache"/datasets--*)
offline=${HF_HUB_OFFLINE:-}
[[ -n $DATA_DIR || ! -f $EXAMPLE_DIR/data.txt ]] ||
    [[ ! ${offline,,} =~ ^(1|on|yes|true)$ || -d ${cached_sets[0]} ]] ||
    die "the $example example has no data: HF_HUB_OFFLINE is set, and $hub_cache holds no data set.
$(<"$EXAMPLE_DIR/data.txt")"
for ((step = 1; step < FROM_STEP; step++)); do
    [[ -f $OUTPUT_DIR/step$step/config.json ]] ||
        die "there is no model to reuse in $OUTPUT_DIR/step$step; run once without --from_step"
done

ensure_built
ensure_python

# The verdict must not rest on what an earlier run left behind.
rm -f "$OUTPUT_DIR/figures.json"
for ((step = FROM_STEP; step <= 3; step++)); do
    rm -rf "$OUTPUT_DIR/step$step"
done

export ROOT QUARTET PYTHON EXAMPLE_DIR DATA_DIR OUTPUT_DIR SEED FROM_STEP STEP1_ARGS STEP2_ARGS STEP3_ARGS
export PYTHONPATH=$examples${PYTHONPATH:+:$PYTHONPATH} PYTHONDONTWRITEBYTECODE=1
bash "$EXAMPLE_DIR/recipe.sh"
"$PYTHON" "$examples/check_bands.py" "$OUTPUT_DIR/figures.json" "$EXAMPLE_DIR/bands.toml" \
    ${DATA_DIR:+--local_data}
