#include "engine/decode/stop_strings.h"

/* Whether `stop` occurs in `text` with its last byte at `from` or later. */
static bool ends_from(Str text, size_t from, Str stop) {
    for (; text.length > from; text.length--)
        if (str_ends_with(text, stop))
            return true;
    return false;
}

Status stop_strings_match(const StopStrings *stops, Tokens text, Text *scratch, bool *matches) {
    size_t longest = 0;
    *matches = false;
    if (stops->count == 0)
        return OK;
    for (int i = 0; i < stops->count; i++)
        longest = MAX(longest, strlen(stops->items[i]));

    /* A string has no more tokens than bytes. */
    text_clear(scratch);
    for (int at = text.count - (int)MIN(longest, (size_t)text.count); at < text.count - 1; at++)
        TRY(stops->spell(stops->tokenizer, text.ids[at], scratch));
    size_t before = scratch->length;
    TRY(stops->spell(stops->tokenizer, text.ids[text.count - 1], scratch));
    for (int i = 0; i < stops->count; i++)
        *matches |= ends_from(text_str(scratch), before, str_from(stops->items[i]));
    return OK;
}
