#include "base/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

Str str_from(const char *string) {
    return (Str){string, strlen(string)};
}

bool str_equal(Str a, Str b) {
    return a.length == b.length && (a.length == 0 || memcmp(a.bytes, b.bytes, a.length) == 0);
}

static bool make_room(Text *text, size_t more) {
    size_t needed = size_add(text->length + 1, more);
    if (!text->failed && needed > text->capacity && GROW(text->bytes, text->capacity, needed) != OK)
        text->failed = true;
    return !text->failed;
}

void text_append(Text *text, Str more) {
    if (!make_room(text, more.length))
        return;
    if (more.length)
        memcpy(text->bytes + text->length, more.bytes, more.length);
    text->length += more.length;
    text->bytes[text->length] = '\0';
}

void text_printf(Text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (!make_room(text, length))
        return;
    va_start(args, format);
    vsnprintf(text->bytes + text->length, length + 1, format, args);
    va_end(args);
    text->length += length;
}

Status text_status(const Text *text) {
    return text->failed ? FAIL(ERR_SYSTEM, "out of memory while building a string") : OK;
}

Str text_str(const Text *text) {
    return (Str){text->bytes ? text->bytes : "", text->length};
}

void text_clear(Text *text) {
    text->length = 0;
    if (text->bytes)
        text->bytes[0] = '\0';
}

void text_free(Text *text) {
    free(text->bytes);
    *text = (Text){0};
}

/* How many bytes at the start of `text` (not empty) could begin one character; sets `whole` if they
 * complete it. The ranges are those of the Unicode standard's table of well-formed sequences. */
static size_t utf8_prefix(Str text, bool *whole) {
    const unsigned char *bytes = (const unsigned char *)text.bytes;
    unsigned lead = bytes[0];
    *whole = lead < 0x80;
    if (lead < 0xC2 || lead > 0xF4)
        return 1;
    size_t needed = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    size_t seen = 1;
    while (seen < MIN(needed, text.length) && bytes[seen] >= low && bytes[seen] <= high) {
        seen++;
        low = 0x80;
        high = 0xBF;
    }
    *whole = seen == needed;
    return seen;
}

size_t utf8_character_length(Str text) {
    bool whole = false;
    size_t length = text.length ? utf8_prefix(text, &whole) : 0;
    return whole ? length : 0;
}

bool utf8_is_valid(Str text) {
    for (size_t at = 0, step; at < text.length; at += step) {
        uint64_t eight = UINT64_MAX;
        if (text.length - at >= sizeof eight)
            memcpy(&eight, text.bytes + at, sizeof eight);
        bool ascii = !(eight & 0x8080808080808080);
        step = ascii ? sizeof eight : utf8_character_length(str_after(text, at));
        if (step == 0)
            return false;
    }
    return true;
}

void text_append_repaired(Text *text, Str bytes) {
    for (size_t at = 0, step; at < bytes.length; at += step) {
        bool whole;
        step = utf8_prefix(str_after(bytes, at), &whole);
        text_append(text, whole ? (Str){bytes.bytes + at, step} : str_from("\xEF\xBF\xBD"));
    }
}

/* Of a valid character of `length` bytes. */
static unsigned code_point(const unsigned char *bytes, size_t length) {
    unsigned code = length == 1 ? bytes[0] : bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++)
        code = code << 6 | (bytes[i] & 0x3F);
    return code;
}

/* C0, DEL, C1, and Unicode's Bidi_Control. */
static bool is_control(unsigned code) {
    return (code < ' ' && code != '\n' && code != '\t') || (code >= 0x7F && code < 0xA0) ||
           code == 0x061C || code == 0x200E || code == 0x200F ||
           (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

Str printable_next(Str *rest, Escape *escape) {
    const unsigned char *bytes = (const unsigned char *)rest->bytes;
    size_t taken = 0, step;
    while ((step = utf8_character_length(str_after(*rest, taken))) &&
           !is_control(code_point(bytes + taken, step)))
        taken += step;
    Str piece = {rest->bytes, taken};
    if (taken == 0) {
        taken = MAX(step, 1);
        snprintf(escape->text, sizeof escape->text, step ? "\\u%04x" : "\\x%02x",
                 (uint16_t)code_point(bytes, taken));
        piece = str_from(escape->text);
    }
    *rest = str_after(*rest, taken);
    return piece;
}

void text_append_printable(Text *text, Str bytes) {
    Escape escape;
    while (bytes.length > 0)
        text_append(text, printable_next(&bytes, &escape));
}

Decimal decimal(double value) {
    Decimal out;
    if (!isfinite(value)) {
        strcpy(out.text, isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return out;
    }
    int decimals = -1;
    do
        snprintf(out.text, sizeof out.text, "%.*e", ++decimals, value);
    while (decimals < 16 && strtod(out.text, NULL) != value);
    int exponent = (int)strtol(strchr(out.text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(out.text, sizeof out.text, "%.*f", MAX(decimals - exponent, 1), value);
    return out;
}
