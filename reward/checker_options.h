/* What the flags say of a checker. Strings are borrowed. */
#pragma once

typedef struct {
    const char *command, *url; /* each may be NULL; the scores of both add up */
    const char *label_column;  /* for the server; NULL for "label", or else "answer" */
    double timeout;            /* seconds */
} CheckerOptions;
