/* What the flags say of a checker. Strings are borrowed. Zeroed, there is none. */
#pragma once

#include <stdbool.h>

typedef enum { GRADER_NONE, GRADER_NUMBER, GRADER_EXACT, GRADER_JSON } Grader;
extern const char *const grader_names[]; /* until a NULL */

typedef struct {
    /* The scores of these three add up. */
    const char *command, *url; /* each may be NULL */
    int grader;                /* a Grader */

    const char *label_column; /* NULL for the first of the usual ones that a row has */
    double timeout;           /* seconds; 0 or less for the default */
    int workers;              /* 0 or less for one */
    int max_turns;            /* 0 or less if checkers know nothing of turns */
} CheckerOptions;

#define DEFAULT_CHECKER_TIMEOUT 180.0

/* The user's own code. */
static inline bool checker_is_external(const CheckerOptions *options) {
    return options->command || options->url;
}

static inline bool checker_is_given(const CheckerOptions *options) {
    return checker_is_external(options) || options->grader != GRADER_NONE;
}
