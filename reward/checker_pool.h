/* Copies of a checker's program, or connections to its server, each with a thread that waits for
 * it. One thread hands out requests by number, and collects the replies by number, so nothing shows
 * which copy answered or when.
 *
 * A lone copy gets a round's requests in the order of their numbers, since it may keep state.
 * Several take them as they come; but a copy of a program also gets the later turns of an episode
 * that it began. */
#pragma once

#include "base/text.h"
#include "reward/checker_options.h"

typedef struct CheckerPool CheckerPool;

/* For numbers below `jobs`. Close on failure too; closing accepts NULL. */
MUST_USE Status checker_pool_open(CheckerPool **pool, const CheckerOptions *options, bool is_server,
                                  int jobs);
MUST_USE Status checker_pool_start(CheckerPool *pool);
void checker_pool_close(CheckerPool *pool);

/* A round announces all its jobs before it submits one. A request starts empty. */
void checker_pool_expect(CheckerPool *pool, int job, bool continues_episode);
Text *checker_pool_request(CheckerPool *pool, int job);
void checker_pool_submit(CheckerPool *pool, int job);

/* Waits for the reply, which lasts until the job is expected again; a server's complaint is one
 * too. Once a job has failed, no other starts, and those get its failure, until
 * checker_pool_reset(). */
MUST_USE Status checker_pool_wait(CheckerPool *pool, int job, Str *reply);
/* For when no job is under way. */
void checker_pool_reset(CheckerPool *pool);

/* Abandons all jobs, for good. True if a program wrote a line too many in an earlier round. */
bool checker_pool_cancel(CheckerPool *pool);

/* Ends the programs' input, and appends the first line of what each still writes. */
MUST_USE Status checker_pool_drain(CheckerPool *pool, Text *lines);
