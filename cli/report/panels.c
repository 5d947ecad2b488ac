/* Which metrics are drawn, and under which names. */
#include <stdlib.h>

#include "base/memory.h"
#include "cli/report/chart.h"
#include "cli/report/sections.h"

typedef struct {
    const char *title, *unit;
    const char *key;
    const char *against; /* instead of the step */
    const char *minus;   /* the chart is of the difference */
    const char *errors;  /* of held-out values */
    bool optional;       /* a run that does without it writes zeros */
} Panel;

#define KL_UNIT "nats an answer"

static const Panel panels[] = {
    {"Reward", "mean score", "reward", .errors = "reward_stderr"},
    {"KL from the reference", KL_UNIT, .key = "kl"},
    {"Reward against KL", "what the drift buys", "reward", .against = "kl"},
    {"KL to the teacher", "nats a token", .key = "token_kl"},
    {"Reward from the model", "mean score", .key = "model_reward"},
    {"Reward from the checker", "mean score", .key = "checker_reward"},
    {.title = NULL}, /* here come the named parts */
    {"Rewards' deviation", "over a step's answers", .key = "reward_std"},
    {"Tied groups", "share of prompts", .key = "tied_groups"},
    {"Entropy", "nats a token", .key = "entropy"},
    {"Answer length", "tokens", .key = "answer_length"},
    {"Turns", "an episode", .key = "turns"},
    {"Cut off", "share of answers", "truncated_fraction", .optional = true},
    {"Variety", "share of distinct token pairs", .key = "variety"},
    {"Actor loss", "", .key = "actor_loss"},
    {"Critic loss", "", .key = "critic_loss"},
    {"Unsupervised loss", "nats a token", "unsupervised_loss", .optional = true},
    {"Clipped", "share of tokens", .key = "clip_fraction"},
    {"Actor's gradient norm", "before clipping", .key = "actor_grad_norm"},
    {"Actor's learning rate", "", .key = "actor_lr"},
    {"Loss", "", .key = "loss"},
    {"Perplexity", "", .key = "perplexity"},
    {"Accuracy", "share of pairs ranked right", .key = "accuracy"},
    {"Margin", "chosen minus rejected score", "chosen_score", .minus = "rejected_score"},
    {"Margin", "chosen minus rejected reward", "chosen_reward", .minus = "rejected_reward"},
    {"Gradient norm", "before clipping", .key = "grad_norm"},
    {"Learning rate", "", .key = "lr"},
};

/* The panel's points of one event, from the steps that have all its keys. */
static Status gather(Curve *gathered, const Panel *panel, const RunLog *run, EventKind event) {
    const char *second = panel->against ? panel->against : panel->minus;
    const Curve *own = run_log_curve(run, event, panel->key);
    const Curve *other = second ? run_log_curve(run, event, second) : own;
    gathered->count = 0;
    if (panel->optional && curve_sum(own) == 0)
        return OK;
    TRY(GROW(gathered->points, gathered->capacity, own->count));
    for (size_t i = 0, j = 0; i < own->count; i++) {
        Point point = own->points[i];
        while (j < other->count && other->points[j].x < point.x)
            j++;
        if (second && (j == other->count || other->points[j].x != point.x))
            continue;
        if (panel->against)
            point.x = other->points[j].y;
        if (panel->minus)
            point.y -= other->points[j].y;
        gathered->points[gathered->count++] = point;
    }
    return OK;
}

/* `curves` and `series` have room for two a run. */
static Status draw_panel(Text *html, const Panel *panel, RunGroup group, Curve *curves,
                         Series *series) {
    size_t points = 0;
    for (size_t i = 0; i < group.count; i++) {
        const RunLog *run = &group.items[i];
        Curve *train = &curves[2 * i], *held_out = train + 1;
        TRY(gather(train, panel, run, TRAIN_EVENT));
        TRY(gather(held_out, panel, run, EVAL_EVENT));
        series[2 * i] = (Series){train, panel->against ? AS_DOTS : AS_LINE, i, NULL};
        const Curve *errors = panel->errors ? run_log_curve(run, EVAL_EVENT, panel->errors) : NULL;
        series[2 * i + 1] = (Series){held_out, AS_MARKERS, i, errors};
        points += train->count + held_out->count;
    }
    if (points > 0)
        chart_draw(html, (Chart){panel->title, panel->unit, panel->against ? "KL, " KL_UNIT : NULL,
                                 series, 2 * group.count});
    return OK;
}

static bool is_drawn(RunGroup group, size_t before, const char *key) {
    for (size_t i = 0; i < before; i++)
        if (run_log_has(&group.items[i], key))
            return true;
    return false;
}

static Status draw_part(Text *html, const char *key, RunGroup group, Curve *curves,
                        Series *series) {
    Text title = {0};
    html_text(&title, str_from(key));
    Status status = text_status(&title);
    if (status == OK)
        status = draw_panel(html, &(Panel){title.bytes, "mean of this part", .key = key}, group,
                            curves, series);
    text_free(&title);
    return status;
}

static Status draw_parts(Text *html, RunGroup group, Curve *curves, Series *series) {
    for (size_t i = 0; i < group.count; i++) {
        const RunLog *run = &group.items[i];
        for (const PartLog *part = run->parts; part < run->parts + run->part_count; part++)
            if (!is_drawn(group, i, part->key))
                TRY(draw_part(html, part->key, group, curves, series));
    }
    return OK;
}

Status panels_draw(Text *html, RunGroup group) {
    Curve *curves;
    Series *series = NULL;
    Status status;
    TRY(ALLOC(curves, 2 * group.count));
    TRY_GOTO(ALLOC(series, 2 * group.count));
    html_raw(html, "<div class=\"charts\">\n");
    for (const Panel *panel = panels; panel < panels + COUNT_OF(panels); panel++)
        TRY_GOTO(panel->title ? draw_panel(html, panel, group, curves, series)
                              : draw_parts(html, group, curves, series));
    html_raw(html, "</div>\n");
done:
    for (size_t i = 0; i < 2 * group.count; i++)
        free(curves[i].points);
    free(curves);
    free(series);
    return status;
}
