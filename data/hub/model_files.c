#include "data/hub/model_files.h"

#include "data/hub/name.h"

#define CONFIG "config.json"
#define TOKENIZER "tokenizer.json"
#define SENTENCEPIECE "tokenizer.model"
#define VOCABULARY "vocab.json"
#define MERGES "merges.txt"
#define WEIGHTS "model.safetensors"
#define WEIGHT_INDEX "model.safetensors.index.json"
#define PICKLE "pytorch_model.bin"
#define PICKLE_INDEX "pytorch_model.bin.index.json"

/* A snapshot counts as complete once it has a vocabulary, so those files come last: a download that
 * breaks off cannot leave a tokenizer that loads without its settings. */
static const char *const SMALL_FILES[] = {
    CONFIG,
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    TOKENIZER,
    SENTENCEPIECE,
    VOCABULARY,
    MERGES,
};

static bool has(const Cache *cache, const char *file) {
    return folder_has(cache->snapshot.text, file);
}

static bool known_absent(const Cache *cache, const char *file) {
    return folder_has(cache->absences.text, file);
}

/* Reads the snapshot's index. *shards is its map from tensor to file, and lies in *index, which the
 * caller owns whether or not this succeeds. */
static Status load_index(const Cache *cache, cJSON **index, const cJSON **shards) {
    TRY(json_load(cache->snapshot.text, WEIGHT_INDEX, index));
    *shards = json_member(*index, "weight_map");
    if (!cJSON_IsObject(*shards))
        return FAIL(ERR_INPUT, WEIGHT_INDEX " has no \"weight_map\" object");
    for (const cJSON *shard = (*shards)->child; shard; shard = shard->next)
        if (!cJSON_IsString(shard) || !name_is_plain_file(shard->valuestring))
            return FAIL(ERR_INPUT, WEIGHT_INDEX ": \"%s\" must name a file beside the index",
                        shard->string);
    return OK;
}

static Status fetch_shards(const Remote *remote, const Cache *cache) {
    cJSON *index;
    const cJSON *shards;
    Status status;
    TRY_GOTO(load_index(cache, &index, &shards));
    for (const cJSON *shard = shards->child; shard; shard = shard->next)
        TRY_GOTO(remote_fetch(remote, cache, shard->valuestring));
done:
    cJSON_Delete(index);
    return status;
}

static Status fetch_if_there(const Remote *remote, const Cache *cache, const char *file) {
    if (remote_has(remote, file))
        return remote_fetch(remote, cache, file);
    /* Some tools take a repository's folder without a snapshot for a damaged cache. */
    if (path_is_folder(cache->snapshot.text))
        cache_mark_absent(cache, file);
    return OK;
}

static Status fetch_weights(const Remote *remote, const Cache *cache) {
    TRY(fetch_if_there(remote, cache, WEIGHTS));
    if (remote_has(remote, WEIGHTS))
        return OK;
    TRY(fetch_if_there(remote, cache, WEIGHT_INDEX));
    return remote_has(remote, WEIGHT_INDEX) ? fetch_shards(remote, cache) : OK;
}

static bool has_only_pickles(const Remote *remote) {
    return !remote_has(remote, WEIGHTS) && !remote_has(remote, WEIGHT_INDEX) &&
           (remote_has(remote, PICKLE) || remote_has(remote, PICKLE_INDEX));
}

Status model_files_fetch(const Remote *remote, const Cache *cache, HubNeed need) {
    if (need == HUB_MODEL && has_only_pickles(remote))
        return FAIL(ERR_INPUT, "the repository has weights only as " PICKLE ", and Quartet reads "
                               "safetensors; load the model in transformers, write it and its "
                               "tokenizer with save_pretrained(), and name that folder");
    for (size_t i = 0; i < COUNT_OF(SMALL_FILES); i++)
        TRY(fetch_if_there(remote, cache, SMALL_FILES[i]));
    if (!path_is_folder(cache->snapshot.text))
        return FAIL(ERR_INPUT, "the repository has no " CONFIG " and no tokenizer; name a model "
                               "that was saved by transformers");
    return need == HUB_MODEL ? fetch_weights(remote, cache) : OK;
}

static bool has_shards(const Cache *cache) {
    cJSON *index;
    const cJSON *shards;
    bool whole = load_index(cache, &index, &shards) == OK;
    for (const cJSON *shard = whole ? shards->child : NULL; shard && whole; shard = shard->next)
        whole = has(cache, shard->valuestring);
    cJSON_Delete(index);
    return whole;
}

static bool weights_complete(const Cache *cache) {
    bool none_exist = known_absent(cache, WEIGHTS) && known_absent(cache, WEIGHT_INDEX) &&
                      !has(cache, PICKLE) && !has(cache, PICKLE_INDEX);
    return none_exist || has(cache, WEIGHTS) || has_shards(cache);
}

static bool tokenizer_complete(const Cache *cache) {
    bool none_exists = known_absent(cache, TOKENIZER) && known_absent(cache, SENTENCEPIECE) &&
                       known_absent(cache, VOCABULARY);
    return none_exists || has(cache, TOKENIZER) || has(cache, SENTENCEPIECE) ||
           (has(cache, VOCABULARY) && has(cache, MERGES));
}

bool model_files_complete(const Cache *cache, HubNeed need) {
    return tokenizer_complete(cache) &&
           (need == HUB_TOKENIZER || (has(cache, CONFIG) && weights_complete(cache)));
}
