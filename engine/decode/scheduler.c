#include "engine/decode/scheduler.h"

#include <string.h>

Scheduler scheduler_carve(Arena *arena, RolloutLimits limits, int pages, Lane *lanes) {
    Scheduler scheduler = {limits.episodes, limits.answer_length, pages_carve(arena, pages),
                           .lanes = lanes};
    size_t capacity = limits.episodes;
    TAKE(arena, scheduler.prefixes, capacity + 1);
    TAKE(arena, scheduler.answers, capacity);
    scheduler.unfilled = arena_take(arena, capacity, sizeof(Prefix *));
    if (arena->block) {
        memset(scheduler.prefixes, 0, (capacity + 1) * sizeof(Prefix));
        memset(scheduler.answers, 0, capacity * sizeof(Answer));
    }
    return scheduler;
}

/* Addresses are counted in 32 bits. */
int scheduler_table_size(RolloutLimits limits) {
    int64_t each = pages_for(limits.prompt_length) + pages_for(limits.answer_length);
    return (int)MIN((limits.episodes + 1LL) * each, INT32_MAX / KV_PAGE);
}

static Tokens prefix_of(const Episode *episode) {
    return (Tokens){episode->ids, episode->prompt_length - 1};
}

/* Takes a reference to the episode's prefix. NULL if the cache does not hold it. */
static Prefix *share_prefix(const Scheduler *scheduler, const Episode *episode) {
    Tokens tokens = prefix_of(episode);
    for (Prefix *held = scheduler->prefixes; held <= scheduler->prefixes + scheduler->capacity;
         held++)
        if (held->references > 0 && held->state_slot != NO_STATE &&
            held->tokens.count == tokens.count &&
            tokens_common_prefix(held->tokens, tokens) == tokens.count) {
            held->references++;
            return held;
        }
    return NULL;
}

static bool is_short(const Scheduler *scheduler, Tokens prefix) {
    return prefix.count < scheduler->short_context;
}

/* Takes the most pages that a held prefix has of the start of this one. */
static PageList share_start(Scheduler *scheduler, Tokens tokens) {
    PageList source = {0};
    int most = 0;
    for (const Prefix *held = scheduler->prefixes;
         scheduler->shares_starts && held <= scheduler->prefixes + scheduler->capacity; held++) {
        if (held->references == 0 ||
            is_short(scheduler, held->tokens) != is_short(scheduler, tokens))
            continue;
        int pages = tokens_common_prefix(held->tokens, tokens) / KV_PAGE;
        source = pages > most ? held->pages : source;
        most = MAX(most, pages);
    }
    return pages_share(&scheduler->pool, source, most);
}

static void keep_for_next(Scheduler *scheduler, const Episode *next) {
    scheduler->next_prefix = next ? share_prefix(scheduler, next) : NULL;
    scheduler->next_start =
        next && !scheduler->next_prefix ? share_start(scheduler, prefix_of(next)) : (PageList){0};
}

/* The next episode's. */
static Prefix *add_prefix(Scheduler *scheduler, Tokens tokens, int state_slot) {
    Prefix *prefix = scheduler->prefixes;
    PageList start = scheduler->next_start;
    while (prefix->references > 0)
        prefix++;
    *prefix = (Prefix){tokens,
                       pages_extend(&scheduler->pool, start, pages_for(tokens.count) - start.count),
                       .filled = start.count * KV_PAGE, .references = 1, .state_slot = state_slot};
    if (prefix->filled < tokens.count)
        scheduler->unfilled[scheduler->unfilled_count++] = prefix;
    return prefix;
}

/* False if the next episode must wait for pages. */
static bool admit_one(Scheduler *scheduler, int output) {
    Episode *episode = &scheduler->rollout.episodes[scheduler->admitted];
    Tokens tokens = prefix_of(episode);
    Prefix *prefix = scheduler->next_prefix;
    int limit = MIN(scheduler->limit, episode->answer_limit);
    assert(limit > 0);
    int lacking = prefix ? 0 : pages_for(tokens.count) - scheduler->next_start.count;
    if (pages_for(limit) + lacking > scheduler->pool.free.count) {
        assert(scheduler->lane_count > 0); /* the pool holds any one episode */
        return false;
    }
    prefix = prefix ? prefix : add_prefix(scheduler, tokens, output);
    scheduler->answers[output] = (Answer){
        episode, prefix, pages_extend(&scheduler->pool, (PageList){0}, pages_for(limit)), limit};
    scheduler->lanes[scheduler->lane_count++] = (Lane){.parent_length = tokens.count,
                                                       .output = output,
                                                       .token = episode->ids[tokens.count],
                                                       .key = episode->key};
    scheduler->admitted++;
    keep_for_next(scheduler, scheduler_has_waiting(scheduler) ? episode + 1 : NULL);
    return true;
}

void scheduler_admit(Scheduler *scheduler) {
    for (int output = 0; output < scheduler->capacity && scheduler_has_waiting(scheduler); output++)
        if (!scheduler->answers[output].episode && !admit_one(scheduler, output))
            return;
}

void scheduler_forget_filled(Scheduler *scheduler) {
    Prefix **unfilled = scheduler->unfilled;
    int done = 0;
    while (done < scheduler->unfilled_count &&
           unfilled[done]->filled == unfilled[done]->tokens.count)
        done++;
    scheduler->unfilled_count -= done;
    memmove(unfilled, unfilled + done, scheduler->unfilled_count * sizeof(Prefix *));
}

void scheduler_spend_states(Scheduler *scheduler) {
    for (Prefix *held = scheduler->prefixes; held <= scheduler->prefixes + scheduler->capacity;
         held++)
        held->state_slot =
            held == scheduler->next_prefix ? scheduler_spare_slot(scheduler) : NO_STATE;
}

static void release(Scheduler *scheduler, Answer *answer) {
    pages_release(&scheduler->pool, answer->pages);
    if (--answer->prefix->references == 0)
        pages_release(&scheduler->pool, answer->prefix->pages);
    answer->episode = NULL;
}

void scheduler_retire(Scheduler *scheduler) {
    Lane *lanes = scheduler->lanes, *end = lanes + scheduler->lane_count;
    scheduler->lane_count = 0;
    for (const Lane *lane = lanes; lane < end; lane++)
        if (lane->state == LANE_RUNNING)
            lanes[scheduler->lane_count++] = *lane;
        else
            release(scheduler, scheduler_answer(scheduler, lane));
}

void scheduler_map(Scheduler *scheduler, PageTable *table) {
    for (Prefix *held = scheduler->prefixes; held <= scheduler->prefixes + scheduler->capacity;
         held++)
        if (held->references > 0)
            held->address = pages_map(&scheduler->pool, held->pages, table);
    for (Lane *lane = scheduler->lanes; lane < scheduler->lanes + scheduler->lane_count; lane++) {
        const Answer *answer = scheduler_answer(scheduler, lane);
        lane->parent_slot = answer->prefix->address;
        lane->first_slot = pages_map(&scheduler->pool, answer->pages, table);
    }
}
