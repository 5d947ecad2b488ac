#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

enum { BAR_WIDTH = 24, SHORT_LINE_BYTES = 16384 };
#define REDRAW_SECONDS 0.1

static struct {
    bool shown;
    char label[48];
    const char *figure; /* or NULL */
    double value;       /* of that */
    double first, done, total;
    double began, updated, drawn; /* clock_seconds() */
} bar;

static bool lines_muted, silenced, verbose;

void log_be_verbose(void) {
    verbose = true;
}

bool log_is_verbose(void) {
    const char *variable = getenv("QUARTET_VERBOSE");
    return verbose || (variable && strcmp(variable, "1") == 0);
}

void log_silence(void) {
    silenced = true;
}

void log_mute(bool muted) {
    lines_muted = muted;
}

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

Duration duration(double seconds) {
    Duration out;
    long whole = (long)(seconds + 0.5);
    snprintf(out.text, sizeof out.text, "%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60,
             whole % 60);
    return out;
}

SizeText size_text(uint64_t bytes) {
    SizeText size;
    if (bytes >= 1 << 30)
        snprintf(size.text, sizeof size.text, "%.2f GiB", bytes / 0x1p30);
    else
        snprintf(size.text, sizeof size.text, "%.1f MiB", bytes / 0x1p20);
    return size;
}

static void write_printable(FILE *stream, Str text) {
    Escape escape;
    while (text.length > 0) {
        Str piece = printable_next(&text, &escape);
        fwrite(piece.bytes, 1, piece.length, stream);
    }
}

static void erase_bar(void) {
    if (bar.shown)
        fputs("\r\033[K", stderr);
    fflush(stderr);
}

static void draw_bar(void) {
    if (!bar.shown)
        return;
    double share = bar.done < bar.total ? bar.done / bar.total : 1;
    double elapsed = bar.updated - bar.began;
    Duration left = {"?"};
    if (bar.done > bar.first && bar.done <= bar.total)
        left = duration(elapsed * (bar.total - bar.done) / (bar.done - bar.first));
    char cells[BAR_WIDTH + 1] = "", line[192];
    for (int i = 0; i < BAR_WIDTH; i++)
        cells[i] = i < (int)(share * BAR_WIDTH) ? '#' : '-';
    snprintf(line, sizeof line, "%s [%s] %3.0f%%  %s, %s left", bar.label, cells, 100 * share,
             duration(elapsed).text, left.text);
    if (bar.figure)
        snprintf(line + strlen(line), sizeof line - strlen(line), "  %s %.4g", bar.figure,
                 bar.value);
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    size_t columns = window.ws_col ? window.ws_col - 1U : 79;
    fputc('\r', stderr);
    write_printable(stderr, (Str){line, strnlen(line, MIN(columns, sizeof line))});
    fputs("\033[K\r", stderr);
    fflush(stderr);
    bar.drawn = clock_seconds();
}

void progress_begin(const char *label, double done, double total) {
    bar.shown = !silenced && isatty(STDERR_FILENO);
    bar.figure = NULL;
    snprintf(bar.label, sizeof bar.label, "%s", label);
    bar.first = bar.done = done;
    bar.total = total;
    bar.began = bar.updated = clock_seconds();
    draw_bar();
}

void progress_update(double done) {
    bar.done = done;
    bar.updated = clock_seconds();
    if (bar.updated - bar.drawn >= REDRAW_SECONDS)
        draw_bar();
}

void progress_show(const char *name, double value) {
    bar.figure = name;
    bar.value = value;
}

void progress_end(void) {
    erase_bar();
    bar.shown = false;
}

/* A short line allocates nothing, so a step may log, and so may a run that is out of memory. */
__attribute__((format(printf, 2, 0))) static void write_formatted(FILE *stream, const char *format,
                                                                  va_list args) {
    char start[SHORT_LINE_BYTES], *whole = NULL;
    va_list again;
    va_copy(again, args);
    int needed = vsnprintf(start, sizeof start, format, args);
    size_t length = (size_t)MAX(needed, 0);
    if (length < sizeof start) {
        write_printable(stream, (Str){start, length});
    } else if (ALLOC(whole, length + 1) == OK) {
        vsnprintf(whole, length + 1, format, again);
        write_printable(stream, (Str){whole, length});
    } else {
        write_printable(stream, (Str){start, sizeof start - 1});
        fputs("... (no memory for the rest)", stream);
    }
    va_end(again);
    free(whole);
}

__attribute__((format(printf, 3, 0))) static void print_line(FILE *stream, const char *prefix,
                                                             const char *format, va_list args) {
    erase_bar();
    fputs(prefix, stream);
    write_formatted(stream, format, args);
    fputc('\n', stream);
    fflush(stream);
    if (isatty(fileno(stream))) /* through a pipe, the line may yet reach the terminal */
        draw_bar();
}

void log_result(const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (!lines_muted && !silenced)
        print_line(stdout, "", format, args);
    va_end(args);
}

/* The progress bar takes their place. Under mpirun, stdout alone is a terminal, wherever it goes.
 */
bool log_prints_script_lines(void) {
    return log_is_verbose() || !isatty(STDOUT_FILENO) || !isatty(STDERR_FILENO);
}

void log_script(const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (!lines_muted && !silenced && log_prints_script_lines())
        print_line(stdout, "", format, args);
    va_end(args);
}

void log_note(const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (!lines_muted && !silenced)
        print_line(stderr, "", format, args);
    va_end(args);
}

void log_detail(const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (!lines_muted && !silenced && log_is_verbose())
        print_line(stderr, "", format, args);
    va_end(args);
}

void log_warning(const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (!lines_muted && !silenced)
        print_line(stderr, "warning: ", format, args);
    va_end(args);
}

void log_error(const char *format, ...) {
    va_list args;
    va_start(args, format);
    print_line(stderr, "quartet: error: ", format, args);
    va_end(args);
}
