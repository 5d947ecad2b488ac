/* Curves as inline SVG, whose size does not grow with their length. The style sheet colours it. */
#pragma once

#include "base/text.h"
#include "cli/report/curve.h"

typedef enum {
    AS_LINE,    /* faint, under its trend, if it is noisy */
    AS_DOTS,    /* faint, and not joined */
    AS_MARKERS, /* rings, joined by dashes */
} SeriesStyle;

typedef struct {
    const Curve *curve;
    SeriesStyle style;
    size_t colour;
    const Curve *errors; /* of markers: NULL, or for each the half length of its bar */
} Series;

/* The words are the page's own, or have been through html_text(). */
typedef struct {
    const char *title, *unit;
    const char *x_title; /* NULL for steps */
    const Series *series;
    size_t count;
} Chart;

void chart_draw(Text *html, Chart chart);
