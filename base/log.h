/* What the user sees. Results go to stdout; notes, warnings and the progress bar to stderr. Each
 * call prints one line, and keeps clear of the bar. Lines quote rows, file names and servers, so
 * their control characters are shown as text_append_printable() has it. For the main thread only.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

PRINTF_LIKE(1) void log_result(const char *format, ...);
/* A line of the training log, for the scripts that read stdout. A terminal has the bar instead,
 * unless the run is verbose. */
PRINTF_LIKE(1) void log_script(const char *format, ...);
bool log_prints_script_lines(void);
PRINTF_LIKE(1) void log_note(const char *format, ...);
/* A note on what goes as expected, which only a verbose run prints. */
PRINTF_LIKE(1) void log_detail(const char *format, ...);
PRINTF_LIKE(1) void log_warning(const char *format, ...);
/* "quartet: error: ...", even when muted or silenced. */
PRINTF_LIKE(1) void log_error(const char *format, ...);

/* QUARTET_VERBOSE=1 in the environment does the same. */
void log_be_verbose(void);
bool log_is_verbose(void);

/* While muted, only errors are printed. */
void log_mute(bool muted);
/* For all ranks but the first: from now on they print nothing, and draw no bar. */
void log_silence(void);

/* One bar at a time, with the time left. It is drawn only when stderr is a terminal. `done` at the
 * start is what an earlier run finished, which does not count towards the rate. */
void progress_begin(const char *label, double done, double total);
void progress_update(double done);
/* A figure to show behind the bar, such as the loss. `name` must last as long as the bar. */
void progress_show(const char *name, double value);
void progress_end(void);

/* Seconds on a clock that never goes back. */
double clock_seconds(void);

/* H:MM:SS */
typedef struct {
    char text[32];
} Duration;
Duration duration(double seconds);

/* As 1.25 GiB or 300 MiB. */
typedef struct {
    char text[24];
} SizeText;
SizeText size_text(uint64_t bytes);
