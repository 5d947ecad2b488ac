#include "cli/report/bars.h"

double bar_total(const double values[MAX_PARTS]) {
    double total = 0;
    for (int i = 0; i < MAX_PARTS; i++)
        total += values[i] > 0 ? values[i] : 0;
    return total;
}

void bars_draw(Text *html, const Bars *bars, const double values[MAX_PARTS]) {
    double x = 0;
    html_raw(html, "<svg class=\"bar\">");
    for (int i = 0; i < MAX_PARTS; i++) {
        if (!(values[i] > 0))
            continue;
        double width = 100 * values[i] / bars->full;
        text_printf(html,
                    "<rect class=\"p%d\" x=\"%.2f%%\" width=\"%.2f%%\" height=\"100%%\">"
                    "<title>%s: %s</title></rect>",
                    i, x, width, bars->parts[i], bars->label(values[i]).text);
        x += width;
    }
    text_printf(html, "</svg><span class=\"total\">%s</span>\n",
                bars->label(bar_total(values)).text);
}

void bars_draw_legend(Text *html, const Bars *bars, const double *values) {
    html_raw(html, "<p class=\"legend\">");
    for (int i = 0; i < MAX_PARTS; i++)
        if (values ? values[i] > 0 : bars->parts[i] != NULL)
            text_printf(html, "<span class=\"key part p%d\">%s <b>%s</b></span>", i, bars->parts[i],
                        values ? bars->label(values[i]).text : "");
    html_raw(html, "</p>\n");
}
