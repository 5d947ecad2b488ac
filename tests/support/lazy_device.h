/* A device that holds host code to a GPU's contract, on the CPU kernels.
 *
 * Ops wait in a queue until an event forces them, and run no further than it. Device memory is
 * unreadable except while they run. So reading a result early, reusing a host buffer early, or
 * touching device memory gives a wrong answer or a crash here, as it would on a card. */
#pragma once

#include "engine/device/device.h"

/* The caller destroys it. */
Device *lazy_device_create(void);
