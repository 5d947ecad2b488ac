/* The sections of the page, a file each. Each appends its HTML, or nothing if the runs have nothing
 * for it. */
#pragma once

#include "cli/report/html.h"
#include "cli/report/runs.h"

extern const char style_sheet[];

/* The main figures of all trainers, before and after. */
void summary_draw(Text *html, const Runs *runs);

/* A finished run's main figure, as a line on stderr. */
void summary_print(const RunLog *run);

void settings_draw(Text *html, RunGroup group);

/* The charts of one trainer's runs, overlaid. */
MUST_USE Status panels_draw(Text *html, RunGroup group);

/* `colour` is the run's. */
void samples_draw(Text *html, const RunLog *run, size_t colour);

/* Time by phase, and each run's models and memory. */
void resources_draw(Text *html, RunGroup group);
