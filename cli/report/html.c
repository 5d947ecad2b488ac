#include "cli/report/html.h"

#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"

#define DASH "–"

static uint32_t code_point(const char *bytes, size_t length) {
    uint32_t code = (unsigned char)bytes[0] & (length == 1 ? 0x7f : 0x7f >> length);
    for (size_t i = 1; i < length; i++)
        code = code << 6 | ((unsigned char)bytes[i] & 0x3f);
    return code;
}

static bool is_spelled_out(uint32_t code) {
    bool control = (code < ' ' && code != '\n' && code != '\t') || (code >= 0x7f && code <= 0x9f);
    return control || (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

void html_text(Text *html, Str text) {
    for (size_t at = 0, length; at < text.length; at += MAX(length, 1)) {
        const char *bytes = text.bytes + at;
        length = utf8_character_length((Str){bytes, text.length - at});
        uint32_t code = length > 0 ? code_point(bytes, length) : 0;
        if (length == 0)
            html_raw(html, "\uFFFD");
        else if (is_spelled_out(code))
            text_printf(html, "[U+%04X]", code);
        else if (length == 1 && strchr("&<>\"'", *bytes))
            text_printf(html, "&#%u;", code);
        else
            text_append(html, (Str){bytes, length});
    }
}

void html_value(Text *html, const cJSON *value) {
    Text text = {0};
    if (cJSON_IsString(value))
        json_append_value(&text, value);
    else if (cJSON_IsNumber(value))
        text_printf(&text, "%.15g", value->valuedouble);
    else
        html_raw(&text, DASH);
    html_text(html, text_str(&text));
    html->failed |= text.failed;
    text_free(&text);
}

void html_key(Text *html, size_t colour, const char *text) {
    text_printf(html, "<span class=\"key c%zu\"><bdi>", colour % COLOURS);
    html_text(html, str_from(text));
    html_raw(html, "</bdi></span>");
}

Label label_format(const char *format, ...) {
    Label label;
    va_list args;
    va_start(args, format);
    vsnprintf(label.text, sizeof label.text, format, args);
    va_end(args);
    return label;
}

Label label_number(double value) {
    double size = fabs(value);
    if (isnan(value))
        return (Label){DASH};
    if (size == 0)
        return (Label){"0"};
    if (size < 1e-3 || size >= 999.5e9)
        return label_format("%.1e", value);
    if (size >= 999.5e6)
        return label_format("%.3gB", value / 1e9);
    if (size >= 999.5e3)
        return label_format("%.3gM", value / 1e6);
    if (size >= 1e4)
        return label_format("%.3gk", value / 1e3);
    return label_format(size >= 99.95 ? "%.0f" : "%#.3g", value);
}

Label label_percent(double share) {
    return isnan(share) ? (Label){DASH} : label_format("%.3g%%", 100 * share);
}

Label label_seconds(double seconds) {
    if (!(seconds >= 59.5 && seconds < 1e9))
        return isnan(seconds) ? (Label){DASH} : label_format("%.2g s", seconds);
    long whole = lround(seconds);
    return whole < 3600 ? label_format("%ld min %ld s", whole / 60, whole % 60)
                        : label_format("%ld h %ld min", whole / 3600, whole / 60 % 60);
}

Label label_bytes(double bytes) {
    if (!(bytes >= 0 && bytes < 0x1p63))
        return (Label){DASH};
    return bytes < 0x1p20 ? label_format("%.1f KiB", bytes / 0x1p10)
                          : label_format("%s", size_text((uint64_t)bytes).text);
}
