/* A number with its noun, for messages: 1 step, 2 steps, 2 passes. */
#pragma once

#include <stdio.h>
#include <string.h>

typedef struct {
    char text[48];
} Counted;

static inline Counted counted(int count, const char *noun) {
    Counted words;
    const char *ending = count == 1 ? "" : noun[strlen(noun) - 1] == 's' ? "es" : "s";
    snprintf(words.text, sizeof words.text, "%d %s%s", count, noun, ending);
    return words;
}
