/* A long-lived program that answers each line of its stdin with one line on its stdout. Its stderr
 * is ours. It has a process group of its own, so a Ctrl-C leaves it running until the run is saved,
 * and all that it has started ends with it.
 *
 * A reply does not say which line it answers, so one line too many would shift all later ones. The
 * end of each line is therefore held back until the child has read the rest. By then it is done
 * with the line before and cannot answer this one, so whatever it has written is surplus. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "base/text.h"

/* Zeroed, there is none. */
typedef struct {
    pid_t pid;
    int input, output; /* our ends of its stdin and stdout */
    Text reply;
    bool surplus;          /* it has written something that answers no line */
    double slowest;        /* of its replies, in seconds */
    double leave_by;       /* once its input has ended, in clock_seconds() */
    atomic_bool cancelled; /* by another thread, which ends the wait for a reply */
} Subprocess;

/* Finds a mistyped name or a missing interpreter without running anything. */
MUST_USE Status subprocess_check(const char *command);

/* `command` is the path of a program, or else a line for the shell. Stop it on failure too. */
MUST_USE Status subprocess_start(Subprocess *process, const char *command);

/* `line` is a JSON object and a newline. The reply has none, and lasts until the next call.
 * Whatever the child does wrong is ERR_CHECKER, with a message that calls it "it". */
MUST_USE Status subprocess_ask(Subprocess *process, Str line, double timeout, Str *reply);

void subprocess_end_input(Subprocess *process);

/* After that, gives all that it writes until it leaves. If it reads ahead, as a relay does,
 * only this shows a reply too many. */
MUST_USE Status subprocess_drain(Subprocess *process, Str *rest);

/* Ends its input, gives it a moment to leave, and then kills it. */
void subprocess_stop(Subprocess *process);
