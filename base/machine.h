/* What this process may use of the machine, within its container's limits. */
#pragma once

#include <stdint.h>

/* `root` is where /proc and /sys are: "", but for a test. */
uint64_t machine_memory_bytes(const char *root);

/* Whole processors' worth of time, and at least 1; 0 when there is no quota. */
int machine_cpu_quota(const char *root);
