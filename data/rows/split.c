/* Dividing rows: among the three stages, and between training and evaluation. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "data/rows/numpy_permutation.h"
#include "data/rows/rows.h"

enum { STAGES = 3, HOLD_OUT_ONE_IN = 10 };

static double total_weight(const Split *split) {
    return split->weights[0] + split->weights[1] + split->weights[2];
}

static bool parse_weights(const char *text, Split *split) {
    for (int stage = 0; stage < STAGES; stage++) {
        char *end;
        split->weights[stage] = strtod(text, &end);
        const char *separator = end + strspn(end, " ");
        if (end == text || split->weights[stage] < 0 ||
            *separator != (stage + 1 < STAGES ? ',' : 0))
            return false;
        text = separator + 1;
    }
    return isfinite(total_weight(split)) && total_weight(split) > 0;
}

Status split_parse(const char *text, Split *split) {
    if (parse_weights(text, split))
        return OK;
    return FAIL(ERR_USAGE,
                "--data_split takes three weights, such as 2,4,4, with none negative and not all "
                "zero; got \"%s\"",
                text);
}

/* Where share `stage` starts among `count` shuffled rows. Later shares are rounded half to even and
 * the first gets what is left, so they are counted from the end. Two that both round up can ask for
 * a row more than there is; the earlier one then goes short. */
static size_t share_start(const Split *split, int stage, size_t count) {
    if (stage == 0)
        return 0;
    size_t later = 0;
    for (int share = stage; share < STAGES; share++)
        later += (size_t)nearbyint(split->weights[share] / total_weight(split) * (double)count);
    return count - MIN(later, count);
}

Status rows_keep_share(Rows *rows, const Split *split, int stage, uint32_t seed) {
    assert(stage >= 0 && stage < STAGES);
    size_t start = share_start(split, stage, rows->count);
    size_t end = share_start(split, stage + 1, rows->count);
    Rows kept = {.capacity = end - start};
    size_t *order;
    Status status;
    TRY(ALLOC(order, rows->count));
    TRY_GOTO(ALLOC(kept.rows, kept.capacity));

    numpy_permutation(seed, order, rows->count);
    for (size_t i = start; i < end; i++) {
        kept.rows[kept.count++] = rows->rows[order[i]];
        rows->rows[order[i]].storage = NULL;
    }
    rows_free(rows);
    *rows = kept;
done:
    free(order);
    return status;
}

/* Prompts draw lots by their text alone, and the lowest lots are held out. */
static uint64_t lot_of(const Row *row, uint64_t seed) {
    return random_hash(random_derive(seed, RANDOM_HOLD_OUT), row->prompt.bytes, row->prompt.length);
}

static int compare_lots(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* The lowest lot that stays for training. There is at least one row. */
static Status lowest_kept_lot(const Rows *rows, uint64_t seed, uint64_t *lot) {
    uint64_t *lots;
    TRY(ALLOC(lots, rows->count));
    for (size_t i = 0; i < rows->count; i++)
        lots[i] = lot_of(&rows->rows[i], seed);
    qsort(lots, rows->count, sizeof *lots, compare_lots);
    size_t distinct = 1;
    for (size_t i = 1; i < rows->count; i++)
        if (lots[i] != lots[distinct - 1])
            lots[distinct++] = lots[i];
    size_t held = MAX((distinct + HOLD_OUT_ONE_IN / 2) / HOLD_OUT_ONE_IN, 1);
    *lot = lots[MIN(held, distinct - 1)];
    free(lots);
    return OK;
}

Status rows_hold_out(Rows *rows, uint64_t seed, Rows *held_out) {
    if (rows->count == 0)
        return OK;
    uint64_t lowest_kept;
    TRY(lowest_kept_lot(rows, seed, &lowest_kept));
    TRY(GROW(held_out->rows, held_out->capacity, held_out->count + rows->count));
    size_t kept = 0;
    for (size_t i = 0; i < rows->count; i++) {
        if (lot_of(&rows->rows[i], seed) < lowest_kept)
            held_out->rows[held_out->count++] = rows->rows[i];
        else
            rows->rows[kept++] = rows->rows[i];
    }
    rows->count = kept;
    return OK;
}
