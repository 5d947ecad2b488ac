#include "cli/report/page.h"

#include <string.h>

#include "base/file.h"
#include "cli/report/sections.h"

/* Should some text ever get in unescaped, it can still run nothing and fetch nothing. */
#define POLICY "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"

enum { MAX_NAMES_IN_TITLE = 4 };

static const char *const headings[KIND_COUNT] = {
    [KIND_PPO] = "Reinforcement learning",
    [KIND_KTO] = "Kahneman-Tversky optimization",
    [KIND_DPO] = "Direct preference optimization",
    [KIND_REWARD] = "Reward model",
    [KIND_SFT] = "Supervised fine-tuning",
    [KIND_UNKNOWN] = "Training",
    [KIND_DISTILL] = "Distillation",
};

/* The pipeline of a step, or else the run itself. */
static Str pipeline_of(const RunLog *run) {
    const char *slash = strrchr(run->name, '/');
    bool step = slash && slash > run->name && run_name_is_step(slash + 1);
    return step ? (Str){run->name, (size_t)(slash - run->name)} : str_from(run->name);
}

static void draw_title(Text *html, const Runs *runs) {
    int named = 0;
    for (size_t i = 0; i < runs->count && named <= MAX_NAMES_IN_TITLE; i++) {
        Str pipeline = pipeline_of(&runs->items[i]);
        size_t first = 0;
        while (!str_equal(pipeline_of(&runs->items[first]), pipeline))
            first++;
        if (first < i)
            continue;
        html_raw(html, named > 0 ? ", " : "");
        html_text(html, named++ < MAX_NAMES_IN_TITLE ? pipeline : str_from("…"));
    }
}

static void draw_legend(Text *html, RunGroup group) {
    html_raw(html, "<p class=\"legend\">");
    for (size_t i = 0; i < group.count; i++) {
        const RunLog *run = &group.items[i];
        html_raw(html, "<span class=\"run\">");
        html_key(html, i, run->name);
        text_printf(html, " <small>%.15g step%s%s</small></span>\n", run->steps,
                    run->steps == 1 ? "" : "s", run->finished ? "" : ", unfinished");
    }
    html_raw(html, "<span class=\"strokes\">"
                   "<span><svg><path class=\"line\" d=\"M1 7H21\"/></svg>training</span>"
                   "<span><svg><path class=\"raw\" d=\"M1 9L5 3L9 11L13 2L17 10L21 4\"/></svg>"
                   "unsmoothed</span><span><svg><path class=\"link\" d=\"M1 7H21\"/>"
                   "<circle cx=\"11\" cy=\"7\" r=\"3.2\"/></svg>held out</span></span></p>\n");
}

static Status draw_section(Text *html, RunGroup group) {
    text_printf(html, "<section>\n<h2>%s</h2>\n", headings[group.items->kind]);
    settings_draw(html, group);
    draw_legend(html, group);
    TRY(panels_draw(html, group));
    for (size_t i = 0; i < group.count; i++)
        samples_draw(html, &group.items[i], i);
    resources_draw(html, group);
    html_raw(html, "</section>\n");
    return OK;
}

Status page_draw(Text *html, const Runs *runs) {
    html_raw(html,
             PAGE_START "<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                        "<meta http-equiv=\"Content-Security-Policy\" content=\"" POLICY "\">\n"
                        "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                        "<title>");
    draw_title(html, runs);
    text_printf(html,
                " · Quartet</title>\n<style>\n%s</style>\n</head>\n<body>\n"
                "<header><small>Quartet report</small><h1>",
                style_sheet);
    draw_title(html, runs);
    html_raw(html, "</h1></header>\n");
    summary_draw(html, runs);
    for (RunKind kind = 0; kind < KIND_COUNT; kind++) {
        RunGroup group = runs_of(runs, kind);
        if (group.count > 0)
            TRY(draw_section(html, group));
    }
    html_raw(html, "<footer>Written by quartet " QUARTET_VERSION ". A ± or a bar is one standard "
                   "error.</footer>\n</body>\n</html>\n");
    return text_status(html);
}

Status page_save(const Runs *runs, const char *path) {
    Text html = {0};
    FileWriter writer = {0};
    Status status;
    TRY_GOTO(page_draw(&html, runs));
    TRY_GOTO(file_writer_open(&writer, path));
    TRY_GOTO(file_writer_write(&writer, html.bytes, html.length));
    status = file_writer_commit(&writer);
done:
    file_writer_close(&writer);
    text_free(&html);
    return status;
}
