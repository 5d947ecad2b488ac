/* What a checker's program or server says of a turn. A reply that is wrong is ERR_CHECKER, with a
 * message that calls the checker "it". */
#pragma once

#include "reward/score_parts.h"

/* Each reply adds to it. */
typedef struct {
    bool scored;
    double score, parts[MAX_SCORE_PARTS]; /* as in an Episode */
} Verdict;

typedef struct {
    bool has_turns; /* otherwise a reply must have a score, and its observation is ignored */
    PartNames *names;
    bool warned; /* of a part that cannot be logged */
    Text scratch;
} ReplyReader;

/* Where the replies for some episodes go. */
typedef struct {
    const Episode *episodes; /* [count] only those that are open have been asked about */
    Verdict *verdicts;       /* [count] */
    Text *observations;      /* [count] see data/chat/observation.h */
    int count;
} Outcomes;

/* A program's line, for one episode. */
MUST_USE Status reply_read_line(ReplyReader *reader, Str reply, Outcomes one);
/* A server's body. *answered is how many rewards it has, and 0 if it has none. */
MUST_USE Status reply_read_body(ReplyReader *reader, Str reply, Outcomes outcomes, int *answered);
/* Whether a program's line would pass for a reply. */
MUST_USE Status reply_has_verdict(ReplyReader *reader, Str reply, bool *has);

/* The reply's start as a JSON string, which lasts until the reader's next call. */
const char *reply_quote(ReplyReader *reader, Str reply);
