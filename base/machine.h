/* What this process may use of the machine, within its container's limits. */
#pragma once

#include <stdint.h>

uint64_t machine_memory_bytes(void);

/* Whole processors' worth of time, and at least 1; 0 when there is no quota. */
int machine_cpu_quota(void);
