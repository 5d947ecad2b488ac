/* A model folder's config.json and generation_config.json. */
#pragma once

#include <cjson/cJSON.h>

#include "base/status.h"
#include "engine/device/ops.h"

typedef struct Family Family;

/* The places where a family may apply dropout. */
typedef enum { DROP_EMBEDDING, DROP_ATTENTION, DROP_RESIDUAL, DROP_PLACES } DropoutPlace;

/* One transformer covers every family. These are its settings. */
typedef struct {
    const Family *family;
    int vocabulary, context, layers;
    int added_rows;      /* of the vocabulary, which the files lack */
    int width;           /* of the residual stream */
    int embedding_width; /* of the token table and the head; projected when it is not `width` */
    int mlp_width;
    Heads heads;
    int window; /* of attention; 0 for none */

    Activation activation;
    NormKind norm;
    float epsilon;
    bool post_norm; /* norms follow the residual sums instead of opening the branches */
    bool parallel;  /* both branches read the block's input */
    bool final_norm;
    bool head_norms; /* each query head and key head goes through a norm, before it is turned */
    bool qkv_bias, attention_out_bias, mlp_bias;
    bool tied; /* the head is the token table */

    int rotary; /* how much of a head turns; if none, positions are rows of a table */
    float frequencies[MAX_HEAD_WIDTH / 2];
    int position_offset; /* the table's row for position 0 */

    float dropout[DROP_PLACES];
    char score_position[24]; /* as a scorer that Quartet saved records it; otherwise empty */
    bool from_upstream;      /* DeepSpeed-Chat saved it */
    bool has_version;        /* Quartet saved it, and recorded its release */
    bool from_release_0_1;   /* which did not, but put a tab after each colon */
    int pad;                 /* pad_token_id; -1 for none */
    double init_deviation;
    StopTokens stops; /* every eos_token_id of the two files */
} ModelConfig;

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
} ConfigChanges;

/* Writes config.json last, so that a folder which has it is whole. */
MUST_USE Status config_save(const ModelConfig *config, const ConfigFiles *source,
                            ConfigChanges changes, const char *folder);
