#include "reward/score_parts.h"

#include <math.h>
#include <stdio.h>

#include "base/json.h"

static const char *name_at(const PartNames *names, int index) {
    return names->metrics[index] + strlen(PART_METRIC);
}

int part_names_index(PartNames *names, const char *name) {
    for (int i = 0; i < names->count; i++)
        if (strcmp(name_at(names, i), name) == 0)
            return i;
    if (names->count == MAX_SCORE_PARTS || strlen(name) > LONGEST_PART_NAME)
        return -1;
    snprintf(names->metrics[names->count], sizeof *names->metrics, PART_METRIC "%s", name);
    return names->count++;
}

int part_names_sorted(const PartNames *names, int place) {
    for (int index = 0;; index++) {
        int before = 0;
        for (int other = 0; other < names->count; other++)
            before += strcmp(names->metrics[other], names->metrics[index]) < 0;
        if (before == place)
            return index;
    }
}

void parts_write_json(Text *json, const PartNames *names, const Episode *episode) {
    int written = 0;
    for (int place = 0; place < names->count; place++) {
        int index = part_names_sorted(names, place);
        if (isnan(episode->parts[index]))
            continue;
        text_printf(json, "%s", written++ ? ", " : ", \"scores\": {");
        json_write_string(json, str_from(name_at(names, index)));
        text_printf(json, ": ");
        json_write_number(json, episode->parts[index]);
    }
    text_printf(json, "%s", written ? "}" : "");
}

void part_totals_add(PartTotals *totals, const Rollout *rollout) {
    for (const Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++)
        for (int i = 0; i < MAX_SCORE_PARTS; i++)
            if (!isnan(e->parts[i])) {
                totals->sums[i] += e->parts[i];
                totals->counts[i]++;
            }
}
