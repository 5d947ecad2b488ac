/* What the user sees. Results go to stdout; notes, warnings and the progress bar to stderr. Each
 * call prints one line, and keeps clear of the bar. Lines quote rows, file names and servers, so
 * their control characters are shown as text_append_printable() has it. For the main thread only.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

PRINTF_LIKE(1) void log_result(const char *format, ...);
PRINTF_LIKE(1) void log_note(const char *format, ...);
PRINTF_LIKE(1) void log_warning(const char *format, ...);
/* "quartet: error: ...", even when muted or silenced. */
PRINTF_LIKE(1) void log_error(const char *format, ...);

/* While muted, results, notes and warnings are not printed. */
void log_mute(bool muted);
/* For all ranks but the first: from now on they print nothing, and draw no bar. */
void log_silence(void);

/* One bar at a time, with the time left. It is drawn only when stderr is a terminal. `done` at the
 * start is what an earlier run finished, which does not count towards the rate. */
void progress_begin(const char *label, double done, double total);
void progress_update(double done);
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
