/* Strings that know their length, and so may hold NUL bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

/* Bytes that someone else owns. */
typedef struct {
    const char *bytes;
    size_t length;
} Str;

/* A growing string. Zeroed, it is empty. A failed append sticks, so that a run of appends needs
 * one text_status() at its end. */
typedef struct {
    char *bytes; /* NUL-terminated once anything has been appended */
    size_t length;
    size_t capacity;
    bool failed;
} Text;

Str str_from(const char *string);
bool str_equal(Str a, Str b);

static inline Str str_slice(Str text, size_t start, size_t end) {
    Str slice = {text.bytes + start, end - start};
    return slice;
}

static inline Str str_after(Str text, size_t count) {
    return str_slice(text, count, text.length);
}

static inline bool str_starts_with(Str text, Str start) {
    return text.length >= start.length && str_equal(str_slice(text, 0, start.length), start);
}

static inline bool str_ends_with(Str text, Str end) {
    return text.length >= end.length && str_equal(str_after(text, text.length - end.length), end);
}

void text_append(Text *text, Str more);
PRINTF_LIKE(2) void text_printf(Text *text, const char *format, ...);
MUST_USE Status text_status(const Text *text);
Str text_str(const Text *text); /* never NULL; valid until the next change */
void text_clear(Text *text);    /* keeps the memory */
void text_free(Text *text);

/* The length of the valid UTF-8 character that starts `text`, or 0 if none does. */
size_t utf8_character_length(Str text);
bool utf8_is_valid(Str text);

/* Appends `bytes` with each broken sequence replaced by U+FFFD, as Python's errors="replace". */
void text_append_repaired(Text *text, Str bytes);

/* Appends `bytes` so that a terminal shows them and obeys none. A control character (C0, DEL, C1
 * or bidirectional) other than a line feed or a tab becomes \u001b or the like, which leaves the
 * values of JSON as they are; a byte that is not UTF-8 becomes \xff or the like. */
void text_append_printable(Text *text, Str bytes);

/* The same without allocating: takes a piece off `rest`, which is not empty, and gives it as it is
 * to be shown. The result may point into `escape`. */
typedef struct {
    char text[8];
} Escape;
Str printable_next(Str *rest, Escape *escape);

/* The shortest decimal that reads back as `value`, spelled as Python does: 0.0, 1e-05, nan. */
typedef struct {
    char text[32];
} Decimal;
Decimal decimal(double value);
