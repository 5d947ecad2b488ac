/* Sample answers of the first step, beside those of the best and the last; and all the
 * answers to one prompt, beside each other. */
#include <string.h>

#include "base/memory.h"
#include "cli/report/sections.h"

enum { MAX_COLUMNS = 3 };

static void draw_text(Text *html, const char *class, const cJSON *text) {
    text_printf(html, "<div class=\"text %s\" dir=\"auto\">", class);
    html_value(html, text);
    html_raw(html, "</div>");
}

/* A transcript opens with an empty line, which would only push it down. */
static void draw_prompt(Text *html, const cJSON *line) {
    cJSON prompt = {0};
    if (cJSON_IsString(json_member(line, "prompt"))) {
        prompt = *json_member(line, "prompt");
        prompt.valuestring += strspn(prompt.valuestring, "\n");
    }
    draw_text(html, "prompt", &prompt);
}

/* Ends the paragraph of scores that the caller has opened, and draws the turns. */
static void draw_episode(Text *html, const cJSON *line) {
    const cJSON *parts = json_member(line, "scores"), *history = json_member(line, "history");
    double kl = number_in(line, "kl");
    text_printf(html, "reward <b>%s</b>", label_number(number_in(line, "reward")).text);
    if (json_member(line, "advantage"))
        text_printf(html, " · advantage <b>%s</b>",
                    label_number(number_in(line, "advantage")).text);
    for (const cJSON *part = cJSON_IsObject(parts) ? parts->child : NULL; part; part = part->next) {
        html_raw(html, " · <bdi>");
        html_text(html, str_from(part->string));
        text_printf(html, "</bdi> <b>%s</b>", label_number(number_in(parts, part->string)).text);
    }
    if (json_member(line, "kl")) /* a run may have no reference */
        text_printf(html, " · KL <b>%s</b>", label_number(fabs(kl) < 1e-3 ? 0 : kl).text);
    html_raw(html, cJSON_IsTrue(json_member(line, "cut_off")) ? " · cut off</p>" : "</p>");
    for (const cJSON *turn = history ? history->child : NULL; turn; turn = turn->next) {
        const char *role = cJSON_GetStringValue(json_member(turn, "role"));
        draw_text(html, role && strcmp(role, "assistant") == 0 ? "answer" : "observation",
                  json_member(turn, "content"));
    }
    draw_text(html, "answer", json_member(line, "answer"));
}

/* ---- Before and after ---- */

static void draw_answer(Text *html, const RunLog *run, const Samples *samples, int row,
                        bool with_prompt) {
    html_raw(html, "<div>");
    if (row < samples->count) {
        if (with_prompt)
            draw_prompt(html, samples->lines[row]);
        text_printf(html, "<p class=\"score\">step %.15g%s · ", samples->step,
                    samples->step == run_log_summary(run, "best_step") ? ", the best" : "");
        draw_episode(html, samples->lines[row]);
    }
    html_raw(html, "</div>\n");
}

/* NULL unless all the answers of the row are to one prompt. */
static const cJSON *common_prompt(const Samples *const *columns, int count, int row) {
    const cJSON *common = NULL;
    for (int i = 0; i < count; i++) {
        if (row >= columns[i]->count)
            continue;
        const cJSON *line = columns[i]->lines[row];
        if (common &&
            !cJSON_Compare(json_member(common, "prompt"), json_member(line, "prompt"), true))
            return NULL;
        common = line;
    }
    return common;
}

static void draw_before_and_after(Text *html, const RunLog *run, size_t colour) {
    const Samples *all[MAX_COLUMNS] = {&run->first, &run->best, &run->last}, *columns[MAX_COLUMNS];
    int count = 0, rows = 0;
    for (int i = 0; i < MAX_COLUMNS; i++) {
        if (all[i]->count > 0)
            columns[count++] = all[i];
        rows = MAX(rows, all[i]->count);
    }
    if (count == 0)
        return;
    bool held_out = cJSON_IsTrue(json_member(columns[0]->lines[0], "held_out"));
    text_printf(html, "<details class=\"card\"%s><summary>Answers %s <small>to %s prompts</small>",
                colour == 0 ? " open" : "", count > 1 ? "before and after" : "so far",
                held_out ? "held-out" : "training");
    html_key(html, colour, run->name);
    html_raw(html, "</summary>\n");
    for (int row = 0; row < rows; row++) {
        const cJSON *common = common_prompt(columns, count, row);
        html_raw(html, "<div class=\"sample\">");
        if (common)
            draw_prompt(html, common);
        html_raw(html, "<div class=\"sides\">\n");
        for (int i = 0; i < count; i++)
            draw_answer(html, run, columns[i], row, !common);
        html_raw(html, "</div></div>\n");
    }
    html_raw(html, "</details>\n");
}

/* ---- Groups ---- */

/* Draws the group that starts at line `first`, and gives the line after it. */
static int draw_group(Text *html, const Samples *samples, int first) {
    double group = number_in(samples->lines[first], "group");
    int at = first;
    html_raw(html, "<div class=\"sample\">");
    draw_prompt(html, samples->lines[first]);
    html_raw(html, "<div class=\"sides\">\n");
    do {
        html_raw(html, "<div><p class=\"score\">");
        draw_episode(html, samples->lines[at]);
        html_raw(html, "</div>\n");
    } while (++at < samples->count && number_in(samples->lines[at], "group") == group);
    html_raw(html, "</div></div>\n");
    return at;
}

static void draw_groups(Text *html, const RunLog *run, const Samples *samples, size_t colour,
                        bool open) {
    if (samples->count == 0)
        return;
    text_printf(html,
                "<details class=\"card\"%s><summary>Groups after %.15g step%s <small>all answers "
                "to a training prompt</small>",
                open && colour == 0 ? " open" : "", samples->step, samples->step == 1 ? "" : "s");
    html_key(html, colour, run->name);
    html_raw(html, "</summary>\n");
    for (int first = 0; first < samples->count;)
        first = draw_group(html, samples, first);
    html_raw(html, "</details>\n");
}

void samples_draw(Text *html, const RunLog *run, size_t colour) {
    draw_before_and_after(html, run, colour);
    draw_groups(html, run, &run->first_groups, colour, run->last_groups.count == 0);
    draw_groups(html, run, &run->last_groups, colour, true);
}
