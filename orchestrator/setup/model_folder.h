/* A model as the user named it: found, and read as far as is cheap. Once its engines have loaded,
 * nothing looks at its folders again, so they may be moved or changed. */
#pragma once

#include "data/examples/encoder.h"
#include "orchestrator/setup/checkpoint_model.h"
#include "orchestrator/setup/run.h"

/* The token at which a scorer is read: the text's last that is no padding, as in transformers; or
 * the answer's terminator. */
typedef enum { SCORE_AT_LAST_TOKEN, SCORE_AT_END_OF_TURN } ScorePosition;
extern const char *const score_position_names[]; /* until a NULL */

/* They hold for every model of a command. */
typedef struct {
    bool random_init, add_eot_token;
    bool keeps_adapters; /* beside their bases, if they can be; otherwise they are merged */
    const char *eot_token;
    const char *reward_class; /* a classifier's label, or NULL */
    int score_position;       /* a ScorePosition, or AUTO for where the scorer was trained */
    ChatOptions chat;
    const char *base; /* NULL; or what an adapter or a checkpoint began from, whatever it says */
} LoadOptions;

/* Zeroed, it is closed. */
typedef struct {
    const char *name; /* as given */
    const LoadOptions *options;
    bool only_planned; /* its weights are not needed */
    int bits;          /* 4 or 8 if it is to be quantized */
    Path folder;
    Path adapter;  /* empty, unless the name is a PEFT adapter's; `folder` is then its base's */
    PeftBase base; /* as the adapter names it; empty if the two lie together */
    Path absolute_name; /* what finds `folder` from any working folder */
    WeightSurvey weights, adapter_weights;
    bool has_sentencepiece;
    ModelConfig config;
    size_t parameters;
    CheckpointModel checkpoint; /* if the name is one's, the folders are its run's start */
    Path origin;                /* the absolute name of that start, or else of the model itself */
    Text card;                  /* the start of its README.md, if it has one */
    Encoder encoder;
    int32_t eos;
} ModelFolder;

/* Downloads a Hub model that the cache lacks. If it is only planned, no weights are downloaded, and
 * the tokenizer may stay NULL. Close on failure too. */
MUST_USE Status model_folder_open(ModelFolder *model, const char *name_or_path,
                                  const LoadOptions *options, bool only_planned);
/* The same, for one that will be held in `bits`, a WeightBits or AUTO. A model that was saved with
 * its adapter would lose training by that, so the adapter is opened instead. */
MUST_USE Status model_folder_open_in(ModelFolder *model, const char *name_or_path,
                                     const LoadOptions *options, int bits, bool only_planned);
/* A model that is to read or write text needs this once. `name` is NULL for its own template. */
MUST_USE Status model_folder_use_template(ModelFolder *model, const char *name, const char *flag);
/* In place of that, for a model that reads another's tokens. */
MUST_USE Status model_folder_share_template(ModelFolder *model, const ModelFolder *owner);
void model_folder_close(ModelFolder *model);

/* For the commands that need only a config, or only a tokenizer. */
MUST_USE Status model_folder_find(const char *name_or_path, Path *folder);
MUST_USE Status model_folder_load_tokenizer(const char *name_or_path, Tokenizer **tokenizer);

/* The tokens that end an answer: the template's, and every EOS of the tokenizer and the configs. */
StopTokens model_folder_stop_tokens(const ModelFolder *model, bool ignore_eos);

bool model_folder_keeps_adapter(const ModelFolder *model);
bool model_folder_has_score(const ModelFolder *model);

/* For a model that reads the policy's tokens as they are, up to id `tokens`. */
MUST_USE Status model_folder_check_vocabulary(const ModelFolder *reader, const ModelFolder *policy,
                                              int tokens, const char *flag, const char *advice);
MUST_USE Status model_folder_check_reference(const ModelFolder *reference,
                                             const ModelFolder *policy);

/* The rows of the model's token table that its tokenizer uses; the rest only pad the table. */
int model_folder_token_count(const ModelFolder *model);

/* Options for a frozen engine, but for the sizes of its calls. */
EngineOptions model_folder_engine(const ModelFolder *model, const Run *run, const char *name,
                                  HeadKind head, double temperature);
/* For SFT, since only imitation teaches a model where its turn ends. */
EndRow model_folder_end_row(const ModelFolder *model);

/* The value of a length flag: `fallback` or the context if it is AUTO, and otherwise refused beyond
 * the context. */
MUST_USE Status model_folder_length(const ModelFolder *model, const char *flag, int given,
                                    int fallback, int *length);

/* For a scorer that this run trains, once it has its template: chooses where it is read, and the
 * pad token with which transformers reads it there too. */
void model_folder_train_scorer(ModelFolder *model, bool uses_lora);
/* One of score_position_names, for a checkpoint and for config.json. */
const char *model_folder_score_position(const ModelFolder *model);
