/* The op table's cases as a program that needs no test library, for aarch64.sh. */
#include <stdio.h>

#include "engine/device/check.h"
#include "engine/device/cpu/cpu.h"

int main(void) {
    enum { ROUNDS = 10 };
    Device *device;
    cpu_use_threads(2);
    if (cpu_device_create(KERNELS_AUTO, &device) != OK || device_check(device, 0, ROUNDS) != OK) {
        fprintf(stderr, "check_kernels: error: %s\n", status_message());
        return 1;
    }
    printf("%s: every op matches its reference\n", device->description);
    device->destroy(device);
    return 0;
}
