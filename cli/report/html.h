/* Text and numbers for a page. Whatever the program did not word itself enters through html_text()
 * or html_value(). A failed allocation sticks to the page's Text. */
#pragma once

#include "base/json.h"

/* For an element's content, or an attribute in quotes. Broken UTF-8 becomes U+FFFD, and a character
 * that cannot be seen or that reorders its neighbours is spelled out, as [U+202E]. */
void html_text(Text *html, Str text);
/* A string or a number; anything else is a dash. */
void html_value(Text *html, const cJSON *value);

/* The page's own markup. */
static inline void html_raw(Text *html, const char *markup) {
    text_append(html, str_from(markup));
}

enum { COLOURS = 8 };

/* A dot of the colour, and the text. */
void html_key(Text *html, size_t colour, const char *text);

/* Each of these is a dash for NaN. */
typedef struct {
    char text[48];
} Label;
Label label_number(double value); /* three digits or so: 0.0123, 15.4, 2048, 135M */
Label label_percent(double share);
Label label_seconds(double seconds);
Label label_bytes(double bytes);
PRINTF_LIKE(1) Label label_format(const char *format, ...);
