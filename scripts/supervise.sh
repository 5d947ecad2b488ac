# shellcheck shell=bash
# Runs a trainer with a log, and sees that a signal ends in a saved checkpoint. To be sourced.
#
# A subshell that ignores signals waits for the trainer, and tells the script its process id and
# then its status. The script cannot wait itself: bash loses the status of a child that ends just as
# a trapped signal arrives, and then waits for ever.

STOP_SIGNALS=(INT TERM USR1 HUP)

# keep_log [FILE]: copies its input to the file and onward. It outlasts a reader or a terminal that
# has gone, and that changes no exit status.
keep_log() {
    if [[ -t 1 ]]; then # a line may arrive while the progress bar is drawn, so it clears its row
        tee -p -a -- "${1:-/dev/null}" | sed -u $'s/^/\r\033[K/'
    else
        tee -p -a -- "${1:-/dev/null}"
    fi || true
}

# become COMMAND...
become() {
    trap - "${STOP_SIGNALS[@]}" QUIT
    echo "$BASHPID" >&"$report"
    exec "$@" {report}>&-
}

# run_and_report LOG COMMAND...
run_and_report() {
    local log=$1 status=0 report
    trap '' "${STOP_SIGNALS[@]}"
    exec {report}>&1 >&"$output"
    if [[ -t 2 ]]; then # stderr stays the terminal, for the progress bar
        become "${@:2}" | keep_log "$log" || status=$?
    else
        { become "${@:2}" 2>&1 >&3 | keep_log "$log" >&2; } 3>&1 | keep_log "$log" || status=$?
    fi
    echo "$status" >&"$report"
}

# pass_on SIGNAL. A second signal stops the trainer unsaved, so two within a second count as one:
# timeout(1), for one, signals both its child and the group. A hang-up is never a second one.
pass_on() {
    local signal=$1 now
    [[ -n $trainer ]] || { early_signal=$1 && return 0; }
    IFS=' ' read -r now _ </proc/uptime
    now=$((10#${now/./}))
    [[ -z $signalled_at ]] || { [[ $signal != HUP ]] && ((now - signalled_at >= 100)); } || return 0
    if $under_mpirun; then # it forwards only SIGUSR1; on the others it kills the ranks
        [[ -z $signalled_at ]] && signal=USR1 || signal=TERM
    fi
    signalled_at=$now
    kill -s "$signal" "$trainer" 2>/dev/null || true
}

# supervise LOG COMMAND...: exits with the command's status. LOG may be empty.
supervise() {
    local log=$1 trainer='' early_signal='' signalled_at='' under_mpirun=false output news signal status
    shift
    if [[ $1 == mpirun ]]; then # out of reach of Ctrl-C, but it still ends if the group is killed
        under_mpirun=true
        set -- setsid setpriv --pdeathsig TERM "$@"
    fi
    for signal in "${STOP_SIGNALS[@]}"; do
        # shellcheck disable=SC2064
        trap "pass_on $signal" "$signal"
    done
    exec {output}>&1
    exec {news}< <(run_and_report "$log" "$@")
    read -r -u "$news" trainer || exit 1
    [[ -z $early_signal ]] || pass_on "$early_signal"
    until read -r -u "$news" status; do
        (($? > 128)) || exit 1 # not a signal: the subshell was killed
    done
    trap '' "${STOP_SIGNALS[@]}"
    exit "$status"
}
