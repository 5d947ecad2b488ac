/* What a checker tells a model between two of its turns, such as a tool's result. It is a
 * conversation of the user's and the tools' turns, and is rendered without the model's own words,
 * so that their tokens can stay as they were drawn. */
#pragma once

#include "data/chat/render.h"

/* Appends the turns of a message, which has a "role", or of a list of messages. Any other value is
 * the content of one turn: a tool's if the prompt offers tools, and else the user's. */
MUST_USE Status observation_read(const cJSON *value, Str prompt, Text *turns);

typedef struct {
    Str prompt;
    Str written;  /* the model's turn */
    int32_t stop; /* the token that ended it, or -1 if a string did */
    Str turns;
} Observation;

/* Appends all that stands between the model's turn and its next: what the template writes there, or
 * without a template the turns' bare words. */
MUST_USE Status observation_render(const Chat *chat, Observation observation, Rendering *scratch,
                                   Text *text);
