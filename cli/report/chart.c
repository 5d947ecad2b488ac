#include "cli/report/chart.h"

#include <string.h>

#include "base/memory.h"
#include "cli/report/axis.h"

/* In the units of the view box, which are about a pixel. */
enum { WIDTH = 360, HEIGHT = 216, TOP = 10, RIGHT = WIDTH - 16, BOTTOM = HEIGHT - 36, DIGIT = 7 };
enum { MOST_MARKERS = 40 };

typedef struct {
    Axis x, y;
    double left;
} Frame;

static double error_at(const Series *series, size_t i) {
    const Curve *errors = series->errors;
    bool matches = errors && i < errors->count && errors->count == series->curve->count;
    return matches && errors->points[i].y > 0 ? errors->points[i].y : 0;
}

static Frame frame_of(Chart chart) {
    Point least = {NAN, NAN}, most = least;
    for (const Series *series = chart.series; series < chart.series + chart.count; series++) {
        Sketch dots = curve_means(series->curve);
        Curve shown =
            series->stroke == AS_DOTS ? (Curve){dots.points, dots.count, 0} : *series->curve;
        for (size_t i = 0; i < shown.count; i++) {
            Point point = shown.points[i];
            double error = error_at(series, i);
            least = (Point){fmin(least.x, point.x), fmin(least.y, point.y - error)};
            most = (Point){fmax(most.x, point.x), fmax(most.y, point.y + error)};
        }
    }
    Frame frame = {chart.x_title ? axis_around(least.x, most.x) : axis_of_steps(most.x),
                   axis_around(least.y, most.y), 36};
    for (int i = 0; i < frame.y.ticks; i++)
        frame.left = MAX(frame.left, 8.0 + DIGIT * strlen(axis_label(frame.y, i).text));
    return frame;
}

static double across(const Frame *frame, double x) {
    return frame->left + axis_share(frame->x, x) * (RIGHT - frame->left);
}

static double down(const Frame *frame, double y) {
    return BOTTOM - axis_share(frame->y, y) * (BOTTOM - TOP);
}

static void draw_axes(Text *svg, const Frame *frame, const char *x_title) {
    for (int i = 0; i < frame->y.ticks; i++) {
        double y = down(frame, axis_tick(frame->y, i));
        text_printf(svg, "<path class=\"%s\" d=\"M%.1f %.1fH%d\"/>", i ? "grid" : "axis",
                    frame->left, y, RIGHT);
        text_printf(svg, "<text class=\"y\" x=\"%.1f\" y=\"%.1f\">%s</text>", frame->left - 7,
                    y + 4, axis_label(frame->y, i).text);
    }
    size_t longest = 0;
    for (int i = 0; i < frame->x.ticks; i++)
        longest = MAX(longest, strlen(axis_label(frame->x, i).text));
    bool crowded = (double)(DIGIT * longest * frame->x.ticks) > RIGHT - frame->left;
    for (int i = 0; i < frame->x.ticks; i++) {
        double x = across(frame, axis_tick(frame->x, i));
        text_printf(svg, "<path class=\"axis\" d=\"M%.1f %dv4\"/>", x, BOTTOM);
        if (!crowded || i % 2 == 0)
            text_printf(svg, "<text class=\"x\" x=\"%.1f\" y=\"%d\">%s</text>", x, BOTTOM + 17,
                        axis_label(frame->x, i).text);
    }
    text_printf(svg, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", (frame->left + RIGHT) / 2, HEIGHT - 4,
                x_title);
}

/* A point between two gaps is a stroke of no length, which its round cap makes a dot. */
static void draw_path(Text *svg, const Frame *frame, const char *class, const Sketch *sketch,
                      bool joined) {
    text_printf(svg, "<path class=\"%s\" d=\"", class);
    for (size_t i = 0; i < sketch->count; i++) {
        const Point *point = &sketch->points[i];
        bool goes_on = joined && i > 0 && !point_is_gap(point[-1]);
        if (!point_is_gap(*point))
            text_printf(svg, goes_on ? "L%.1f %.1f" : "M%.1f %.1fh0", across(frame, point->x),
                        down(frame, point->y));
    }
    html_raw(svg, "\"/>");
}

static void draw_line(Text *svg, const Frame *frame, const Curve *curve) {
    Sketch sketch = curve_outline(curve);
    if (curve_is_noisy(curve)) {
        draw_path(svg, frame, "raw", &sketch, true);
        sketch = curve_trend(curve);
    }
    draw_path(svg, frame, sketch.count == 1 ? "lone" : "line", &sketch, true);
}

static void draw_marker(Text *svg, const Frame *frame, Point point, double error, bool by_step) {
    double x = across(frame, point.x);
    if (error > 0)
        text_printf(svg, "<path class=\"error\" d=\"M%.1f %.1fV%.1f\"/>", x,
                    down(frame, point.y - error), down(frame, point.y + error));
    text_printf(svg, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.2\"><title>%s at %s</title></circle>",
                x, down(frame, point.y), label_number(point.y).text,
                (by_step ? label_format("step %.15g", point.x) : label_number(point.x)).text);
}

/* Of many, evenly spaced ones are drawn, with the first and the last. */
static void draw_markers(Text *svg, const Frame *frame, const Series *series, bool by_step) {
    const Curve *curve = series->curve;
    Sketch sketch = by_step ? curve_outline(curve) : curve_means(curve);
    size_t count = MIN(curve->count, MOST_MARKERS);
    draw_path(svg, frame, "link", &sketch, true);
    for (size_t marker = 0; marker < count; marker++) {
        size_t i = marker > 0 ? marker * (curve->count - 1) / (count - 1) : 0;
        if (!point_is_gap(curve->points[i]))
            draw_marker(svg, frame, curve->points[i], error_at(series, i), by_step);
    }
}

static void draw_series(Text *svg, const Frame *frame, const Series *series, bool by_step) {
    text_printf(svg, "<g class=\"c%zu\">", series->colour % COLOURS);
    if (series->stroke == AS_LINE) {
        draw_line(svg, frame, series->curve);
    } else if (series->stroke == AS_DOTS) {
        Sketch dots = curve_means(series->curve);
        draw_path(svg, frame, "dots", &dots, false);
    } else {
        draw_markers(svg, frame, series, by_step);
    }
    html_raw(svg, "</g>\n");
}

void chart_draw(Text *html, Chart chart) {
    Frame frame = frame_of(chart);
    text_printf(html,
                "<figure><figcaption>%s <small>%s</small></figcaption>\n"
                "<svg class=\"chart\" viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n",
                chart.title, chart.unit, WIDTH, HEIGHT, chart.title);
    draw_axes(html, &frame, chart.x_title ? chart.x_title : "step");
    for (Stroke stroke = AS_LINE; stroke <= AS_MARKERS; stroke++) /* so markers lie on top */
        for (const Series *series = chart.series; series < chart.series + chart.count; series++)
            if (series->stroke == stroke && series->curve->count > 0)
                draw_series(html, &frame, series, !chart.x_title);
    html_raw(html, "</svg></figure>\n");
}
