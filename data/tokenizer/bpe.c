#include "data/tokenizer/bpe.h"

#include <stdio.h>

#include "base/random.h"
#include "data/tokenizer/piece.h"

/* A token of the word in hand. Merging unlinks the right one of a pair and clears its id. */
typedef struct {
    int32_t id, previous, next;
} Symbol;
enum { NO_SYMBOL = -1 };

/* A merge that was possible when it was queued; a neighbour may have been taken since. */
typedef struct {
    uint64_t order; /* the rank above the position: the leftmost of equal ranks goes first */
    int32_t merged;
} Candidate;

/* Text repeats its words. Each has one place in the cache, which is a line of the processor's, and
 * evicts what was there. */
typedef struct {
    char word[30];
    uint8_t length, count;
    int32_t ids[8];
} CachedWord;
enum { CACHED_WORDS = 1 << 15 };

struct Bpe {
    const Vocabulary *vocabulary;
    int32_t size; /* of the vocabulary without added tokens */
    BpeOptions options;
    int32_t ascii_ids[128], fallback_ids[256];

    BpeMerge *merges; /* open addressing; the slots are a power of two, and at most half full */
    size_t merge_slots;
    uint32_t last_rank;
    bool borrows_merges;

    CachedWord *cache; /* [CACHED_WORDS] */
    Symbol *symbols;
    size_t symbol_count, symbol_capacity;
    Candidate *heap;
    size_t heap_count, heap_capacity;
    Text spelling; /* of the merge being read */
};

static int32_t find_token(const Bpe *bpe, Str spelling) {
    int32_t id = vocabulary_find(bpe->vocabulary, spelling);
    return id < bpe->size ? id : NO_TOKEN;
}

/* The slot that holds the pair, or the free one where it belongs. */
static BpeMerge *merge_slot(const Bpe *bpe, int32_t left, int32_t right) {
    for (uint64_t at = random_mix((uint64_t)left << 32 | (uint32_t)right);; at++) {
        BpeMerge *slot = &bpe->merges[at & (bpe->merge_slots - 1)];
        if (slot->rank == 0 || (slot->left == left && slot->right == right))
            return slot;
    }
}

static Status reserve_merges(Bpe *bpe, size_t count) {
    if (2 * count < bpe->merge_slots)
        return OK;
    BpeMerge *old = bpe->merges, *grown;
    size_t old_slots = bpe->merge_slots, slots = 16;
    while (slots <= 2 * count)
        slots *= 2;
    TRY(ALLOC(grown, slots));
    bpe->merges = grown;
    bpe->merge_slots = slots;
    for (size_t i = 0; i < old_slots; i++)
        if (old[i].rank != 0)
            *merge_slot(bpe, old[i].left, old[i].right) = old[i];
    free(old);
    return OK;
}

static Status create_cache(Bpe *bpe) {
    return memory_map_pages((void **)&bpe->cache, CACHED_WORDS * sizeof *bpe->cache);
}

Status bpe_create(const Vocabulary *vocabulary, BpeOptions options, Bpe **created) {
    TRY(ALLOC(*created, 1));
    Bpe *bpe = *created;
    *bpe = (Bpe){.vocabulary = vocabulary, .size = vocabulary->size, .options = options};
    for (size_t code = 0; code < COUNT_OF(bpe->ascii_ids); code++)
        bpe->ascii_ids[code] = find_token(bpe, (Str){&(char){(char)code}, 1});
    for (size_t byte = 0; byte < COUNT_OF(bpe->fallback_ids); byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02zX>", byte);
        bpe->fallback_ids[byte] =
            options.byte_fallback ? find_token(bpe, str_from(spelling)) : NO_TOKEN;
    }
    TRY(create_cache(bpe));
    return reserve_merges(bpe, (size_t)vocabulary->count);
}

Status bpe_fork(const Bpe *bpe, Bpe **forked) {
    TRY(ALLOC(*forked, 1));
    Bpe *fork = *forked;
    *fork = (Bpe){.vocabulary = bpe->vocabulary,
                  .size = bpe->size,
                  .options = bpe->options,
                  .merges = bpe->merges,
                  .merge_slots = bpe->merge_slots,
                  .borrows_merges = true};
    memcpy(fork->ascii_ids, bpe->ascii_ids, sizeof fork->ascii_ids);
    memcpy(fork->fallback_ids, bpe->fallback_ids, sizeof fork->fallback_ids);
    return create_cache(fork);
}

void bpe_free(Bpe *bpe) {
    if (!bpe)
        return;
    if (!bpe->borrows_merges)
        free(bpe->merges);
    memory_unmap_pages(bpe->cache, CACHED_WORDS * sizeof *bpe->cache);
    free(bpe->symbols);
    free(bpe->heap);
    text_free(&bpe->spelling);
    free(bpe);
}

/* Merges are ranked in the order they come. A pair that comes twice keeps its later rank. */
static Status add_merge(Bpe *bpe, int32_t left, int32_t right, int32_t merged) {
    TRY(reserve_merges(bpe, ++bpe->last_rank));
    *merge_slot(bpe, left, right) = (BpeMerge){left, right, merged, bpe->last_rank};
    return OK;
}

/* Adds the merge that makes bpe->spelling out of the parts on either side of `cut`. */
static Status add_spelled_merge(Bpe *bpe, size_t cut) {
    TRY(text_status(&bpe->spelling));
    Str whole = text_str(&bpe->spelling);
    Str parts[] = {str_slice(whole, 0, cut), str_slice(whole, cut, whole.length), whole};
    int32_t ids[COUNT_OF(parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        ids[i] = find_token(bpe, parts[i]);
        if (ids[i] == NO_TOKEN)
            return FAIL(ERR_INPUT,
                        "\"%.*s\" is not in the vocabulary; take the merges and the vocabulary "
                        "from the same model",
                        (int)parts[i].length, parts[i].bytes);
    }
    return add_merge(bpe, ids[0], ids[1], ids[2]);
}

/* bpe->spelling holds "left right". */
static Status add_spaced_merge(Bpe *bpe) {
    Text *line = &bpe->spelling;
    TRY(text_status(line));
    char *space = memchr(line->bytes, ' ', line->length);
    if (!space || space != memrchr(line->bytes, ' ', line->length))
        return FAIL(ERR_INPUT, "a merge must be two tokens with one space between them");
    size_t cut = (size_t)(space - line->bytes);
    memmove(space, space + 1, line->length-- - cut);
    return add_spelled_merge(bpe, cut);
}

static Status add_listed_merge(Bpe *bpe, const cJSON *merge) {
    text_clear(&bpe->spelling);
    if (cJSON_IsString(merge)) {
        json_append_value(&bpe->spelling, merge);
        return add_spaced_merge(bpe);
    }
    if (cJSON_GetArraySize(merge) != 2 || !cJSON_IsString(merge->child) ||
        !cJSON_IsString(merge->child->next))
        return FAIL(ERR_INPUT, "a merge must be a string or a pair of strings");
    json_append_value(&bpe->spelling, merge->child);
    size_t cut = bpe->spelling.length;
    json_append_value(&bpe->spelling, merge->child->next);
    return add_spelled_merge(bpe, cut);
}

Status bpe_read_merge_list(Bpe *bpe, const cJSON *list) {
    if (!list || !cJSON_IsArray(list))
        return FAIL(ERR_INPUT, "\"merges\" must be a list");
    size_t index = 0;
    for (const cJSON *merge = list->child; merge; merge = merge->next, index++) {
        Status status = add_listed_merge(bpe, merge);
        TRY(AT(status, "merges[%zu]", index));
    }
    return OK;
}

Status bpe_read_merge_lines(Bpe *bpe, Str lines) {
    for (size_t start = 0, end, number = 1; start < lines.length; start = end + 1, number++) {
        const char *newline = memchr(lines.bytes + start, '\n', lines.length - start);
        end = newline ? (size_t)(newline - lines.bytes) : lines.length;
        Str line = str_slice(lines, start, end);
        if (line.length > 0 && line.bytes[line.length - 1] == '\r')
            line.length--;
        if (line.length == 0 || str_starts_with(line, str_from("#version")))
            continue;
        text_clear(&bpe->spelling);
        text_append(&bpe->spelling, line);
        Status status = add_spaced_merge(bpe);
        TRY(AT(status, "line %zu", number));
    }
    return OK;
}

Status bpe_derive_merges(Bpe *bpe) {
    for (int32_t id = 0; id < bpe->size; id++) {
        Str whole = vocabulary_spelling(bpe->vocabulary, id);
        for (size_t cut = 1; cut < whole.length; cut++) {
            int32_t left = find_token(bpe, str_slice(whole, 0, cut));
            if (left == NO_TOKEN)
                continue;
            int32_t right = find_token(bpe, str_slice(whole, cut, whole.length));
            if (right != NO_TOKEN)
                TRY(add_merge(bpe, left, right, id));
        }
    }
    return OK;
}

static void append_symbol(Bpe *bpe, int32_t id) {
    int32_t at = (int32_t)bpe->symbol_count++;
    bpe->symbols[at] = (Symbol){id, at - 1, NO_SYMBOL};
    if (at > 0)
        bpe->symbols[at - 1].next = at;
}

static bool has_fallback(const Bpe *bpe, Str character) {
    for (size_t i = 0; i < character.length; i++)
        if (bpe->fallback_ids[(unsigned char)character.bytes[i]] == NO_TOKEN)
            return false;
    return true;
}

/* Makes at most one symbol for each byte of `word`. */
static void spell_out(Bpe *bpe, Str word) {
    bool unknown_waits = false; /* as in transformers, fallback bytes overtake it */
    bpe->symbol_count = 0;
    for (size_t at = 0; at < word.length;) {
        Str character = str_character(word, at);
        at += character.length;
        int32_t id = character.length == 1 ? bpe->ascii_ids[(unsigned char)character.bytes[0]]
                                           : find_token(bpe, character);
        if (id != NO_TOKEN) {
            if (unknown_waits)
                append_symbol(bpe, bpe->options.unknown);
            unknown_waits = false;
            append_symbol(bpe, id);
        } else if (has_fallback(bpe, character)) {
            for (size_t i = 0; i < character.length; i++)
                append_symbol(bpe, bpe->fallback_ids[(unsigned char)character.bytes[i]]);
        } else if (bpe->options.unknown != NO_TOKEN) {
            if (unknown_waits && !bpe->options.fuse_unknown)
                append_symbol(bpe, bpe->options.unknown);
            unknown_waits = true;
        }
    }
    if (unknown_waits)
        append_symbol(bpe, bpe->options.unknown);
}

static void heap_push(Bpe *bpe, Candidate candidate) {
    size_t at = bpe->heap_count++;
    for (; at > 0 && candidate.order < bpe->heap[(at - 1) / 2].order; at = (at - 1) / 2)
        bpe->heap[at] = bpe->heap[(at - 1) / 2];
    bpe->heap[at] = candidate;
}

static Candidate heap_pop(Bpe *bpe) {
    Candidate *heap = bpe->heap, first = heap[0], last = heap[--bpe->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < bpe->heap_count; at = child, child = 2 * at + 1) {
        child += child + 1 < bpe->heap_count && heap[child + 1].order < heap[child].order;
        if (last.order <= heap[child].order)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

/* The merge of the symbol at `position` with the next one, or NULL. */
static const BpeMerge *merge_at(const Bpe *bpe, int32_t position) {
    if (position == NO_SYMBOL)
        return NULL;
    Symbol left = bpe->symbols[position];
    if (left.id == NO_TOKEN || left.next == NO_SYMBOL)
        return NULL;
    const BpeMerge *merge = merge_slot(bpe, left.id, bpe->symbols[left.next].id);
    return merge->rank ? merge : NULL;
}

static void queue_merge(Bpe *bpe, int32_t position) {
    const BpeMerge *merge = merge_at(bpe, position);
    if (merge)
        heap_push(bpe,
                  (Candidate){(uint64_t)merge->rank << 32 | (uint32_t)position, merge->merged});
}

/* The heap starts with fewer than n candidates, and each of fewer than n merges swaps one for two
 * at most. So it never holds 2n. */
static void merge_symbols(Bpe *bpe) {
    for (size_t position = 0; position < bpe->symbol_count; position++)
        queue_merge(bpe, (int32_t)position);
    while (bpe->heap_count > 0) {
        Candidate candidate = heap_pop(bpe);
        int32_t position = (int32_t)(uint32_t)candidate.order;
        const BpeMerge *merge = merge_at(bpe, position);
        if (!merge || merge->merged != candidate.merged)
            continue;
        Symbol *left = &bpe->symbols[position], *right = &bpe->symbols[left->next];
        left->id = merge->merged;
        left->next = right->next;
        right->id = NO_TOKEN;
        if (left->next != NO_SYMBOL)
            bpe->symbols[left->next].previous = position;
        queue_merge(bpe, left->previous);
        queue_merge(bpe, position);
    }
}

static Status encode_afresh(Bpe *bpe, Str word, TokenList *ids) {
    int32_t whole = bpe->options.ignore_merges ? find_token(bpe, word) : NO_TOKEN;
    if (whole != NO_TOKEN)
        return token_list_push(ids, whole);
    if (word.length > INT32_MAX)
        return FAIL(ERR_INPUT, "a word of more than 2 GiB cannot be tokenized");
    TRY(GROW(bpe->symbols, bpe->symbol_capacity, word.length));
    spell_out(bpe, word);
    TRY(GROW(bpe->heap, bpe->heap_capacity, 2 * bpe->symbol_count));
    merge_symbols(bpe);
    for (size_t i = 0; i < bpe->symbol_count; i++)
        if (bpe->symbols[i].id != NO_TOKEN)
            TRY(token_list_push(ids, bpe->symbols[i].id));
    return OK;
}

Status bpe_encode(Bpe *bpe, Str word, TokenList *ids) {
    if (word.length > sizeof bpe->cache->word)
        return encode_afresh(bpe, word, ids);
    CachedWord *cached = &bpe->cache[random_hash(0, word.bytes, word.length) % CACHED_WORDS];
    if (str_equal(word, (Str){cached->word, cached->length}))
        return token_list_append(ids, (Tokens){cached->ids, cached->count});
    size_t first = ids->count;
    TRY(encode_afresh(bpe, word, ids));
    size_t count = ids->count - first;
    if (count > 0 && count <= COUNT_OF(cached->ids)) {
        *cached = (CachedWord){.length = (uint8_t)word.length, .count = (uint8_t)count};
        memcpy(cached->word, word.bytes, word.length);
        memcpy(cached->ids, ids->ids + first, count * sizeof *ids->ids);
    }
    return OK;
}

BpeOptions bpe_options(const Bpe *bpe) {
    return bpe->options;
}

static int by_rank(const void *a, const void *b) {
    uint32_t first = ((const BpeMerge *)a)->rank, second = ((const BpeMerge *)b)->rank;
    return (first > second) - (first < second);
}

Status bpe_list_merges(const Bpe *bpe, BpeMerge **merges, size_t *count) {
    *count = 0;
    TRY(ALLOC(*merges, bpe->merge_slots / 2));
    for (size_t i = 0; i < bpe->merge_slots; i++)
        if (bpe->merges[i].rank != 0)
            (*merges)[(*count)++] = bpe->merges[i];
    qsort(*merges, *count, sizeof **merges, by_rank);
    return OK;
}

Status bpe_has_unmerged_tokens(Bpe *bpe, bool *found) {
    BpeOptions options = bpe->options;
    TokenList ids = {0};
    Status status = OK;
    *found = bpe->options.ignore_merges = false;
    for (int32_t id = 0; id < bpe->size && !*found && status == OK; id++) {
        Str spelling = vocabulary_spelling(bpe->vocabulary, id);
        bool is_marker =
            str_starts_with(spelling, str_from("<")) && str_ends_with(spelling, str_from(">"));
        ids.count = 0;
        status = spelling.length && !is_marker ? encode_afresh(bpe, spelling, &ids) : OK;
        *found = ids.count > 1;
    }
    bpe->options = options;
    token_list_free(&ids);
    return status;
}
