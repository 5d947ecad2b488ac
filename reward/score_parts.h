/* The named parts of a checker's scores. They are only logged. An episode has a number for each
 * name of the run, which is NaN if it lacks that part. */
#pragma once

#include "base/rollout.h"

enum { LONGEST_PART_NAME = 64 };

#define PART_METRIC "reward/"

/* In the order in which they first came. Zeroed, there are none. */
typedef struct {
    char metrics[MAX_SCORE_PARTS][sizeof PART_METRIC + LONGEST_PART_NAME];
    int count;
} PartNames;

/* The index of a name, which is added if it is new; or -1 if it is too long, or one too many. */
int part_names_index(PartNames *names, const char *name);
/* The index of the name with this place in sorted order, which a resumed run has too. */
int part_names_sorted(const PartNames *names, int place);

/* Appends `, "scores": {...}`, if the episode has any. */
void parts_write_json(Text *json, const PartNames *names, const Episode *episode);

/* Over the episodes that have each part. Zeroed, it is empty. */
typedef struct {
    double sums[MAX_SCORE_PARTS];
    int counts[MAX_SCORE_PARTS];
} PartTotals;

void part_totals_add(PartTotals *totals, const Rollout *rollout);
