#include "data/rows/numpy_permutation.h"

#include <assert.h>

/* MT19937, the Mersenne Twister of Matsumoto and Nishimura, renewed one word at a time. */
enum { WORDS = 624, MIDDLE = 397 };

typedef struct {
    uint32_t words[WORDS];
    int next;
} Twister;

static void twister_seed(Twister *twister, uint32_t seed) {
    for (uint32_t i = 0; i < WORDS; i++) {
        twister->words[i] = seed;
        seed = 1812433253 * (seed ^ (seed >> 30)) + i + 1;
    }
    twister->next = 0;
}

static uint32_t twister_draw(Twister *twister) {
    uint32_t *words = twister->words;
    int at = twister->next;
    twister->next = (at + 1) % WORDS;
    uint32_t joined = (words[at] & 0x80000000) | (words[twister->next] & 0x7FFFFFFF);
    uint32_t x = words[(at + MIDDLE) % WORDS] ^ (joined >> 1) ^ (joined & 1 ? 0x9908B0DF : 0);
    words[at] = x;
    x ^= x >> 11;
    x ^= (x << 7) & 0x9D2C5680;
    x ^= (x << 15) & 0xEFC60000;
    return x ^ (x >> 18);
}

/* In 0 .. limit, which is at least 1, by rejection as in numpy. */
static uint32_t draw_up_to(Twister *twister, uint32_t limit) {
    uint32_t mask = UINT32_MAX >> __builtin_clz(limit), value;
    do
        value = twister_draw(twister) & mask;
    while (value > limit);
    return value;
}

void numpy_permutation(uint32_t seed, size_t *order, size_t count) {
    assert(count <= UINT32_MAX); /* beyond that, numpy draws two words at a time */
    Twister twister;
    twister_seed(&twister, seed);
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    for (size_t i = count; i-- > 1;) {
        size_t j = draw_up_to(&twister, (uint32_t)i), moved = order[i];
        order[i] = order[j];
        order[j] = moved;
    }
}
