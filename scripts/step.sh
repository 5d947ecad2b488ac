# shellcheck shell=bash
# What run_step1.sh, run_step2.sh and run_step3.sh share. To be sourced.

# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
# shellcheck source=scripts/ranks.sh
source "$ROOT/scripts/ranks.sh"
# shellcheck source=scripts/supervise.sh
source "$ROOT/scripts/supervise.sh"

# read_arguments COMMAND USAGE MOST ARGUMENTS...: sets POSITIONAL to the arguments before the first
# flag, and FLAGS to the rest, less those about ranks.
read_arguments() {
    COMMAND=$1
    local usage=$2 most=$3
    shift 3
    POSITIONAL=() STAGES=()
    while (($# > 0)) && [[ $1 != -* ]]; do
        POSITIONAL+=("$1")
        shift
    done
    FLAGS=("$@")
    if ((${#POSITIONAL[@]} > most)); then
        note "usage: $(basename "$0") $usage [flags]"
        note "\"${POSITIONAL[most]}\" is one argument too many"
        exit 2
    fi
    if [[ " ${FLAGS[*]} " == *" -h "* || " ${FLAGS[*]} " == *" --help "* ]]; then
        printf 'usage: %s %s [flags]\n%s\nThe other flags go to:\n\n' \
            "$(basename "$0")" "$usage" "$RANKS_HELP"
        ensure_built
        exec "$QUARTET" "$COMMAND" --help
    fi
    take_rank_flags
}

# Prints the value of the last FLAG among FLAGS, which may be abbreviated; fails if there is none.
flag_value() {
    local i name value found=1
    for i in "${!FLAGS[@]}"; do
        name=${FLAGS[i]%%=*}
        [[ $name == --?* && $1 == "$name"* ]] || continue
        found=0
        if [[ ${FLAGS[i]} == *=* ]]; then value=${FLAGS[i]#*=}; else value=${FLAGS[i + 1]:-}; fi
    done
    printf '%s' "${value:-}"
    return $found
}

has_flag() {
    flag_value "$1" >/dev/null
}

# choose_output DEFAULT: sets OUTPUT, and RESUMED to whether a run in it has a record of its models and
# data. The program tells, by settling without them. It is never given the checker from the record.
choose_output() {
    OUTPUT=$(flag_value --output_dir) || OUTPUT=$1
    ! has_flag --no_save || OUTPUT=''
    RESUMED=false
    has_flag --resume || return 0
    local probe=(--resume --output_dir="$OUTPUT" --print_settings)
    [[ $COMMAND != ppo ]] || probe+=(--reward_command=true)
    ensure_built
    ! "$QUARTET" "$COMMAND" "${probe[@]}" </dev/null &>/dev/null || RESUMED=true
}

# Whether the data, and in steps 1 and 2 the model, are named by a recipe or by the resumed run.
has_inputs() {
    $RESUMED || has_flag --recipe
}

has_config() {
    has_flag --deepspeed_config || has_flag --deepscale_config ||
        has_flag --actor_deepspeed_config || has_flag --critic_deepspeed_config
}

# choose_model FLAG GIVEN EARLIER_STEP: sets MODEL to the flag's value, or to the positional one, or
# to that step's default output.
choose_model() {
    MODEL=$(flag_value "$1") || MODEL=$2
    [[ -z $MODEL ]] || return 0
    MODEL=output/step$3
    [[ -f $MODEL/config.json ]] || die "there is no model in $MODEL; run run_step$3.sh first, or pass $1"
    note "No $1 given: using $MODEL."
}

# choose_stage FLAG GIVEN: adds the flag to STAGES. Without a value it is left to a recipe or a
# config, or for several ranks to the planner, and is otherwise 0.
choose_stage() {
    if [[ -n $2 ]] || { is_alone && ! has_flag --recipe && ! has_config; }; then STAGES+=("$1=${2:-0}"); fi
}

# run_step DEFAULT_FLAGS...: the user's flags come last, so they win. What is printed
# also goes to training.log in the output folder, unless --no_save is given.
run_step() {
    if has_flag --dry_run; then plan_ranks; else launch_ranks; fi
    ensure_built
    local data=()
    if ! has_flag --data_path && ! has_inputs; then
        note "No --data_path given: using the example data in $ROOT/scripts/examples."
        data=(--data_path "$ROOT/scripts/examples/train.jsonl"
            --eval_data_path "$ROOT/scripts/examples/eval.jsonl")
    fi
    local line=("${LAUNCHER[@]}" "$QUARTET" "$COMMAND" "$@" "${data[@]}" "${RANK_FLAGS[@]}"
        ${OUTPUT:+--output_dir="$OUTPUT"} "${FLAGS[@]}")
    ! has_flag --dry_run || exec "${line[@]}"
    [[ -z $OUTPUT ]] || mkdir -p -- "$OUTPUT" || die "cannot create $OUTPUT"
    supervise "${OUTPUT:+$OUTPUT/training.log}" "${line[@]}"
}
