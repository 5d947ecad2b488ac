/* AdamW with moments in 8 bits. A block's moments are looked up, stepped and rounded again while
 * they are in the first cache. Rounding needs no search: it is moment_encode() on vectors. */
#include "engine/device/cpu/vector/simd.h"
#include "engine/device/moment_codes.h"

enum { VECTORS = MOMENT_BLOCK / LANES, CODES = 256 };

/* What each code stands for. */
typedef struct {
    float first[CODES], second[CODES];
} CodeBooks;

INLINE Vec look_up(const float *book, const uint8_t *codes) {
    Vec shares = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        shares[i] = book[codes[i]];
    return shares;
}

INLINE Vec magnitude_of(Vec x) {
    return (Vec)((Bits)x & 0x7FFFFFFF);
}

INLINE Mask choose_ints(Mask condition, Mask yes, Mask no) {
    return (condition & yes) | (~condition & no);
}

INLINE int32_t bits_of(float value) {
    return ((Mask)splat(value))[0];
}

/* A magnitude that is past a decade's start is past all lower ones, so each flips just the bits in
 * which its constants differ from those of the one before. */
INLINE Mask encode_shares(MomentKind kind, Vec shares) {
    Vec magnitude = magnitude_of(shares);
    Mask cells = {0}, offset = {0}, slope = {0}, none = {0};
    Decade below = {0};
    UNROLL
    FOR_DECADES(i) {
        Decade decade = moment_decade(kind, i);
        Mask reached = magnitude > decade.start;
        cells ^= reached & (decade.cells ^ below.cells);
        offset ^= reached & (bits_of(decade.offset) ^ bits_of(below.offset));
        slope ^= reached & (bits_of(decade.slope) ^ bits_of(below.slope));
        below = decade;
    }
    Mask level = __builtin_convertvector((magnitude + (Vec)offset) * (Vec)slope, Mask);
    level = choose_ints(level < 2 * cells, level, 2 * cells - 1);
    level = choose_ints(level > cells, level, cells);
    Mask negative = shares < 0;
    Mask codes = kind == MOMENT_SECOND ? level + (level > 0)
                                       : SIGNED_CODE_OF_ZERO + ((level ^ negative) - negative);
    return choose_ints(shares > moment_start_of_one(kind), none + CODE_OF_ONE, codes);
}

INLINE void encode(MomentBlock *block, MomentKind kind, const Vec *moments, Vec largest) {
    int32_t codes[MOMENT_BLOCK];
    block->scale = largest_lane(largest);
    float inverse = moment_inverse(block->scale);
    for (int v = 0; v < VECTORS; v++) {
        Mask some = encode_shares(kind, moments[v] * inverse);
        memcpy(codes + v * LANES, &some, sizeof some);
    }
#pragma omp simd
    for (int i = 0; i < MOMENT_BLOCK; i++)
        block->codes[i] = (uint8_t)codes[i];
}

INLINE void step_block(const Adam8BitOp *op, const CodeBooks *books, size_t index) {
    AdamStep s = op->step;
    MomentBlock *first = &op->first[index], *second = &op->second[index];
    float first_scale = first->scale, second_scale = second->scale;
    Vec firsts[VECTORS], seconds[VECTORS], largest_first = {0}, largest_second = {0};
    for (int v = 0; v < VECTORS; v++) {
        size_t at = index * MOMENT_BLOCK + v * LANES;
        __builtin_prefetch(op->gradients + at + 2 * MOMENT_BLOCK);
        __builtin_prefetch(op->masters + at + 2 * MOMENT_BLOCK);
        Vec g = load(op->gradients + at, LANES) * s.gradient_scale;
        Vec m = look_up(books->first, first->codes + v * LANES) * first_scale;
        Vec u = look_up(books->second, second->codes + v * LANES) * second_scale;
        firsts[v] = m = m * s.beta1 + (1 - s.beta1) * g;
        seconds[v] = u = u * s.beta2 + (1 - s.beta2) * g * g;
        largest_first = larger(magnitude_of(m), largest_first);
        largest_second = larger(u, largest_second);
        Vec masters = load(op->masters + at, LANES) * s.keep -
                      s.step * m / (square_root(u) * s.second_scale + s.epsilon);
        store(op->masters + at, LANES, masters);
        if (op->clear)
            store(op->gradients + at, LANES, splat(0));
        if (op->weights.data) {
            Halves weights = narrow(masters, op->weights.type);
            memcpy((uint16_t *)op->weights.data + at, &weights, sizeof weights);
        }
    }
    encode(first, MOMENT_FIRST, firsts, largest_first);
    encode(second, MOMENT_SECOND, seconds, largest_second);
}

void KERNEL(adam_8bit)(Stream *stream UNUSED, const Adam8BitOp *shared) {
    const Adam8BitOp op = *shared; /* a copy, which the stores cannot alias */
    CodeBooks books;
    for (int code = 0; code < CODES; code++) {
        books.first[code] = moment_decode(MOMENT_FIRST, code);
        books.second[code] = moment_decode(MOMENT_SECOND, code);
    }
#pragma omp parallel for schedule(static)                                                          \
    firstprivate(op) if (WORTH_THREADS(op.blocks * MOMENT_BLOCK))
    for (size_t index = 0; index < op.blocks; index++)
        step_block(&op, &books, index);
}
