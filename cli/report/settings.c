/* The table of the settings in which a trainer's runs differ. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "cli/report/sections.h"

enum { SHOWN_DIGITS = 8, MOST_SETTINGS = 512 };

/* Of run.json: "settings", or for runs of earlier releases "terms". */
static const char *part_of_all(RunGroup group) {
    for (const RunLog *run = group.items; run < group.items + group.count; run++)
        if (run->manifest && !json_member(run->manifest, "settings"))
            return "terms";
    return "settings";
}

/* Null is a value too. */
static const cJSON *value_in(const RunLog *run, const char *part, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(json_member(run->manifest, part), key);
}

/* Among the runs that have the key; `count` is how many do. */
static bool differs(RunGroup group, const char *part, const char *key, size_t *count) {
    const cJSON *first = NULL;
    bool different = false;
    *count = 0;
    for (const RunLog *run = group.items; run < group.items + group.count; run++) {
        const cJSON *value = value_in(run, part, key);
        if (!value)
            continue;
        first = first ? first : value;
        different |= cJSON_IsNumber(first) && cJSON_IsNumber(value)
                         ? first->valuedouble != value->valuedouble
                         : !cJSON_Compare(first, value, true);
        ++*count;
    }
    return different;
}

static void draw_value(Text *html, const cJSON *value, bool is_term) {
    const char *text = cJSON_GetStringValue(value);
    Text json = {0};
    if (!value || cJSON_IsNull(value) || (cJSON_IsArray(value) && !value->child)) {
        html_raw(html, value ? "<small>unset</small>" : "–");
    } else if (is_term && text && *text == '#' && strlen(text) > SHOWN_DIGITS) {
        html_text(html, str_from(text + strlen(text) - SHOWN_DIGITS));
    } else if (text) {
        html_value(html, value);
    } else if (cJSON_IsArray(value)) {
        for (const cJSON *item = value->child; item; item = item->next) {
            html_value(html, item);
            html_raw(html, item->next ? "<br>" : "");
        }
    } else {
        json_write_value(&json, value);
        html_text(html, text_str(&json));
        html->failed |= json.failed;
    }
    text_free(&json);
}

/* A narrow screen may break it after an underscore. */
static void draw_name(Text *html, const char *name) {
    for (name += strspn(name, "-"); *name;) {
        size_t length = strcspn(name, "_");
        length += name[length] == '_';
        html_text(html, (Str){name, length});
        html_raw(html, *(name += length) ? "<wbr>" : "");
    }
}

static void draw_row(Text *html, RunGroup group, const char *part, const char *key,
                     const char *remark) {
    html_raw(html, "<tr><th scope=\"row\">");
    draw_name(html, key);
    text_printf(html, "%s</th>", remark);
    for (const RunLog *run = group.items; run < group.items + group.count; run++) {
        html_raw(html, "<td>");
        draw_value(html, value_in(run, part, key), strcmp(part, "terms") == 0);
        html_raw(html, "</td>");
    }
    html_raw(html, "</tr>\n");
}

/* Models and data are compared by their digests, since a path may change while they do not, and
 * the other way round. */
static void draw_if_different(Text *html, RunGroup group, const char *part, const char *key) {
    char term[128];
    size_t named, digested = 0;
    snprintf(term, sizeof term, "--%s", key);
    bool in_name = differs(group, part, key, &named);
    bool in_contents = fnmatch("*_path", key, 0) == 0 && differs(group, "terms", term, &digested);
    if (in_name && (in_contents || digested < named))
        draw_row(html, group, part, key, "");
    else if (in_contents)
        draw_row(html, group, "terms", term, " <small>digest, as it was used</small>");
}

static bool is_first_with(RunGroup group, const RunLog *run, const char *part, const char *key) {
    const RunLog *first = group.items;
    while (!value_in(first, part, key))
        first++;
    return first == run;
}

static void draw_rows(Text *html, RunGroup group) {
    const char *part = part_of_all(group);
    for (const RunLog *run = group.items; run < group.items + group.count; run++) {
        const cJSON *settings = json_member(run->manifest, part);
        if (!cJSON_IsObject(settings) || cJSON_GetArraySize(settings) > MOST_SETTINGS)
            continue;
        for (const cJSON *setting = settings->child; setting; setting = setting->next)
            if (is_first_with(group, run, part, setting->string))
                draw_if_different(html, group, part, setting->string);
    }
}

void settings_draw(Text *html, RunGroup group) {
    Text rows = {0};
    size_t known = 0;
    for (const RunLog *run = group.items; run < group.items + group.count; run++)
        known += json_member(run->manifest, part_of_all(group)) != NULL;
    if (known < 2)
        return;
    draw_rows(&rows, group);
    html->failed |= rows.failed;
    html_raw(html, "<div class=\"card settings\"><h3>Settings that differ</h3>\n");
    if (rows.length == 0) {
        html_raw(html, "<p class=\"note\">None.</p></div>\n");
        return;
    }
    html_raw(html, "<div><table>\n<tr><td></td>");
    for (size_t i = 0; i < group.count; i++) {
        html_raw(html, "<th scope=\"col\">");
        html_key(html, i, group.items[i].name);
        html_raw(html, "</th>");
    }
    text_printf(html, "</tr>\n%s</table></div></div>\n", rows.bytes);
    text_free(&rows);
}
