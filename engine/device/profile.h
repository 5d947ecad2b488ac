/* Where the time goes, by phase and op. A profile stands between devices and their ops, and waits
 * for each op to end. So on a GPU nothing overlaps, and a profiled run is slower than others. */
#pragma once

#include "engine/device/device.h"

MUST_USE Status profile_create(Profile **profile);
/* After the devices, or their last op. Accepts NULL. */
void profile_destroy(Profile *profile);

/* At most two: the one that computes, and then the host beside it. */
void profile_watch(Profile *profile, Device *device);

/* What follows belongs to this phase, such as "actor" "decode"; with a NULL owner, to none. The
 * words are borrowed. Accepts a NULL profile. */
void profile_phase(Profile *profile, const char *owner, const char *activity);
/* Nothing that follows is counted. Accepts NULL. */
void profile_stop(Profile *profile);

/* An op's floor is its arithmetic at the device's peak, or its bytes at the memory's, whichever
 * takes longer. Bytes that a cache holds go faster than that. Times are divided by `steps`. `spare`
 * is device memory to measure on. */
void profile_print(Profile *profile, int steps, Arena spare);
