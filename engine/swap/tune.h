/* `quartet nvme-tune`: finds the `aio` settings under which a folder's drive is fastest. */
#pragma once

#include <stdint.h>

#include "base/status.h"

/* Writes and reads `io_size` bytes under each setting that it tries. The speeds go to stderr. To
 * stdout goes only a JSON object, which aio_config_load() reads. */
MUST_USE Status swap_tune(const char *folder, uint64_t io_size);
