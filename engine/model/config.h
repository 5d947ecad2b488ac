/* A model folder's config.json and generation_config.json. */
#pragma once

#include <cjson/cJSON.h>

#include "base/status.h"
#include "engine/model/architecture.h"

/* The two files as they were read, so that a save does not depend on their folder. */
typedef struct {
    cJSON *model, *generation; /* the second is NULL if the folder has none */
} ConfigFiles;

/* Refuses, by name, an architecture or a key whose mathematics is not implemented. Free the files
 * on failure too. */
MUST_USE Status config_read(const char *folder, ConfigFiles *files, ModelConfig *config);
void config_files_free(ConfigFiles *files);
/* For a caller that does not save. */
MUST_USE Status config_load(const char *folder, ModelConfig *config);

/* The length beyond which LongRoPE turns all of a text by other frequencies; 0 without it. */
static inline int config_short_context(const ModelConfig *config) {
    return config->rotaries->short_context;
}

/* The tokens that may follow a prompt. A text that starts short must stay so. */
static inline int config_room(const ModelConfig *config, int prompt_length) {
    int most = config_short_context(config);
    return (most && prompt_length <= most ? most : config->context) - prompt_length;
}

/* Makes room for this many tokens. As in DeepSpeed-Chat, a table that grows gets a multiple of 8.
 */
void config_grow(ModelConfig *config, int tokens);

/* What a saved model's files say, beyond what those of its source did. */
typedef struct {
    bool scorer; /* a sequence classifier with one label; otherwise a language model */
    DataType type;
    int vocabulary;
    int32_t terminator;
    int32_t pad; /* a scorer's; transformers reads the score before the first of these */
    const char *score_position; /* a scorer's, to record */
    double dropout;             /* negative to leave the source's */
    StopTokens stops;           /* beside the terminator */
} ConfigChanges;

/* Writes config.json last, so that a folder which has it is whole. */
MUST_USE Status config_save(const ModelConfig *config, const ConfigFiles *source,
                            ConfigChanges changes, const char *folder);
