/* The figures at the top of the page: how each run began, and how it ended. */
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "cli/report/sections.h"

typedef struct {
    RunKind kind;
    const char *title, *key;
    bool minor; /* left out of a page with several trainers */
} Figure;

static const Figure figures[] = {
    {KIND_PPO, "Reward", "reward", false},
    {KIND_PPO, "KL from the reference", "kl", false},
    {KIND_PPO, "Answer length", "answer_length", true},
    {KIND_PPO, "Variety", "variety", true},
    {KIND_DISTILL, "KL to the teacher, a token", "token_kl", false},
    {KIND_DISTILL, "Distillation loss", "loss", true},
    {KIND_KTO, "KTO loss", "loss", false},
    {KIND_DPO, "DPO accuracy", "accuracy", false},
    {KIND_DPO, "DPO loss", "loss", true},
    {KIND_REWARD, "Reward model's accuracy", "accuracy", false},
    {KIND_REWARD, "Reward model's loss", "loss", true},
    {KIND_SFT, "SFT perplexity", "perplexity", false},
    {KIND_SFT, "SFT loss", "loss", true},
    {KIND_UNKNOWN, "Loss", "loss", false},
};

static bool any_has(RunGroup group, const char *key) {
    for (const RunLog *run = group.items; run < group.items + group.count; run++)
        if (run_log_has(run, key))
            return true;
    return false;
}

/* Before the first update, the KL is rounding noise. */
static Label label_of(const char *key, double value) {
    if (strcmp(key, "accuracy") == 0)
        return label_percent(value);
    return label_number(strcmp(key, "kl") == 0 && fabs(value) < 1e-3 ? 0 : value);
}

static void draw_change(Text *html, const char *key, double before, double after, bool changes) {
    if (changes)
        text_printf(html, "<span class=\"before\">%s →</span> ", label_of(key, before).text);
    text_printf(html, "<b>%s</b>", label_of(key, after).text);
}

/* In the unit that the figure is shown in. */
static double standard_error(const RunLog *run, const char *key, Point at) {
    double pairs = curve_at(run_log_curve(run, EVAL_EVENT, "pairs"), at.x);
    double of_reward = curve_at(run_log_curve(run, EVAL_EVENT, "reward_stderr"), at.x);
    if (strcmp(key, "accuracy") == 0)
        return 100 * sqrt(at.y * (1 - at.y) / pairs);
    return strcmp(key, "reward") == 0 ? of_reward : NAN;
}

static void draw_held_out(Text *html, const RunLog *run, const char *key) {
    const Curve *curve = run_log_curve(run, EVAL_EVENT, key);
    Point first = curve->points[0], last = curve_last(curve);
    double error = standard_error(run, key, last);
    double best_step = run_log_summary(run, "best_step"), best = curve_at(curve, best_step);
    draw_change(html, key, first.y, last.y, last.x != first.x);
    if (error > 0)
        text_printf(html, " <span class=\"error\">±&nbsp;%.2g</span>", error);
    text_printf(html, "<small>held out, at step %.15g", last.x);
    if (!isnan(best) && best_step != last.x)
        text_printf(html, "; %s at the best, %.15g", label_of(key, best).text, best_step);
    html_raw(html, "</small>");
}

static void draw_training(Text *html, const Curve *curve, const char *key) {
    size_t tenth = CEIL_DIV(curve->count, 10);
    draw_change(html, key, curve_mean(curve, 0, tenth).y,
                curve_mean(curve, curve->count - tenth, curve->count).y, curve->count > 1);
    text_printf(html, "<small>in training%s</small>",
                curve->count > 1 ? ", first and last tenth" : "");
}

static void draw_figure(Text *html, const Figure *figure, RunGroup group) {
    text_printf(html, "<div class=\"figure%s\"><h3>%s</h3>\n", group.count > 1 ? " several" : "",
                figure->title);
    for (size_t i = 0; i < group.count; i++) {
        const RunLog *run = &group.items[i];
        const Curve *train = run_log_curve(run, TRAIN_EVENT, figure->key);
        size_t evaluations = run_log_curve(run, EVAL_EVENT, figure->key)->count;
        if (evaluations + train->count == 0)
            continue;
        html_raw(html, "<p>");
        if (group.count > 1)
            html_key(html, i, run->name);
        if (evaluations > 1 || train->count == 0)
            draw_held_out(html, run, figure->key);
        else
            draw_training(html, train, figure->key);
        html_raw(html, "</p>\n");
    }
    html_raw(html, "</div>\n");
}

void summary_draw(Text *html, const Runs *runs) {
    html_raw(html, "<div class=\"figures\">\n");
    for (RunKind kind = 0; kind < KIND_COUNT; kind++) {
        RunGroup group = runs_of(runs, kind);
        bool shown = false;
        for (const Figure *figure = figures; figure < figures + COUNT_OF(figures); figure++) {
            if (figure->kind != kind || !any_has(group, figure->key) ||
                (figure->minor && shown && group.count < runs->count))
                continue;
            draw_figure(html, figure, group);
            shown = true;
        }
    }
    html_raw(html, "</div>\n");
}

void summary_print(const RunLog *run) {
    const Figure *figure = figures;
    while (figure < figures + COUNT_OF(figures) - 1 &&
           (figure->kind != run->kind || !run_log_has(run, figure->key)))
        figure++;
    const char *key = figure->key;
    const char *trainer = cJSON_GetStringValue(json_member(run->manifest, "trainer"));
    const Curve *curve = run_log_curve(run, EVAL_EVENT, key);
    bool held_out = curve->count > 1;
    if (!held_out)
        curve = run_log_curve(run, TRAIN_EVENT, key);
    if (curve->count == 0)
        return;
    const Curve *times = run_log_curve(run, TRAIN_EVENT, "seconds"); /* of earlier attempts too */
    double seconds = run_log_summary(run, "seconds");
    if (times->count > 0)
        seconds = fmax(seconds, curve_mean(times, 0, times->count).y * (double)times->count);
    size_t part = held_out ? 1 : CEIL_DIV(curve->count, 10);
    log_note("%s took %.15g step%s in %s; the %s %s went from %s to %s",
             trainer ? trainer : "the run", run->steps, run->steps == 1 ? "" : "s",
             duration(seconds).text, held_out ? "held-out" : "training", key,
             label_of(key, curve_mean(curve, 0, part).y).text,
             label_of(key, curve_mean(curve, curve->count - part, curve->count).y).text);
}
