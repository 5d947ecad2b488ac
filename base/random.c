#include "base/random.h"

#include <math.h>

double random_normal(uint64_t key) {
    double radius = sqrt(-2 * log(1 - random_uniform(random_derive(key, 0))));
    return radius * cos(2 * M_PI * random_uniform(random_derive(key, 1)));
}

void random_permutation(uint64_t key, size_t *order, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t j = random_derive(key, i) % (i + 1);
        order[i] = j < i ? order[j] : i;
        order[j] = i;
    }
}

uint64_t random_hash(uint64_t key, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        key = (key ^ ((const unsigned char *)bytes)[i]) * 0x100000001B3; /* FNV-1a */
    return random_derive(key, size);
}
