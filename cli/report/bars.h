/* Stacked bars, as the rows of an element of the class "bars". */
#pragma once

#include "cli/report/html.h"

enum { MAX_PARTS = 4 };

/* What a set of bars has in common. */
typedef struct {
    const char *parts[MAX_PARTS]; /* the page's own words; NULL for a part that they lack */
    Label (*label)(double value);
    double full; /* the value of the whole width */
} Bars;

/* The two cells that follow a row's name: the bar and its total. */
void bars_draw(Text *html, const Bars *bars, const double values[MAX_PARTS]);
/* Names the parts. With `values`, it gives each one's too, and leaves out those that are 0. */
void bars_draw_legend(Text *html, const Bars *bars, const double *values);

double bar_total(const double values[MAX_PARTS]);
