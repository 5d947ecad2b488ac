/* What llama.cpp makes of a GGUF file, for check_gguf.py, which compiles this against it.
 *
 *     llamacpp_probe FILE CONTEXT
 *
 * Each line of stdin is a request, and gets one line of numbers. With a CONTEXT of 0, only the
 * vocabulary is loaded.
 *
 *     t BYTE...   the ids of a text          d ID...   the bytes that ids spell
 *     l ID...     the logits after each      g ID...   the greedy answer, with its stop token
 *     c           the chat template's bytes */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { MOST = 1 << 14, ANSWER_TOKENS = 48 };

static struct llama_context *context;
static const struct llama_vocab *vocabulary;

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, stderr);
}

static void print_bytes(const char *bytes, int count) {
    for (int i = 0; i < count; i++)
        printf("%d ", (unsigned char)bytes[i]);
}

/* Reads ids[first] up to ids[count]. */
static void decode(const llama_token *ids, int first, int count) {
    struct llama_batch batch = llama_batch_init(count - first, 0, 1);
    if (first == 0)
        llama_memory_clear(llama_get_memory(context), true);
    for (batch.n_tokens = 0; batch.n_tokens < count - first; batch.n_tokens++) {
        int i = batch.n_tokens;
        batch.token[i] = ids[first + i];
        batch.pos[i] = first + i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = true;
    }
    if (llama_decode(context, batch) != 0)
        exit(1);
    llama_batch_free(batch);
}

static void print_logits(const llama_token *ids, int count) {
    decode(ids, 0, count);
    for (int i = 0; i < count; i++)
        for (int id = 0; id < llama_vocab_n_tokens(vocabulary); id++)
            printf("%.7g ", llama_get_logits_ith(context, i)[id]);
}

static void print_answer(llama_token *ids, int count) {
    for (int first = 0, end = count + ANSWER_TOKENS; count < end; first = count++) {
        decode(ids, first, count);
        const float *logits = llama_get_logits_ith(context, -1);
        ids[count] = 0;
        for (int id = 0; id < llama_vocab_n_tokens(vocabulary); id++)
            ids[count] = logits[id] > logits[ids[count]] ? id : ids[count];
        printf("%d ", ids[count]);
        if (llama_vocab_is_eog(vocabulary, ids[count]))
            return;
    }
}

static void print_ids(const llama_token *bytes, int count) {
    static char text[MOST];
    static llama_token ids[MOST];
    for (int i = 0; i < count; i++)
        text[i] = (char)bytes[i];
    count = llama_tokenize(vocabulary, text, count, ids, MOST, true, true);
    for (int i = 0; i < count; i++)
        printf("%d ", ids[i]);
}

static void serve(const struct llama_model *model, char *line) {
    static llama_token numbers[MOST + ANSWER_TOKENS];
    static char text[MOST];
    const char *template = llama_model_chat_template(model, NULL);
    int count = 0;
    for (char *at = line + 1; *at == ' ' && count < MOST;)
        numbers[count++] = (llama_token)strtol(at, &at, 10);
    if (*line == 't')
        print_ids(numbers, count);
    else if (*line == 'd')
        print_bytes(text, llama_detokenize(vocabulary, numbers, count, text, MOST, false, true));
    else if (*line == 'l')
        print_logits(numbers, count);
    else if (*line == 'g')
        print_answer(numbers, count);
    for (; *line == 'c' && template && *template; template ++)
        print_bytes(template, 1);
    printf("\n");
}

int main(int argc, char **argv) {
    struct llama_model_params loading = llama_model_default_params();
    struct llama_context_params running = llama_context_default_params();
    if (argc != 3)
        return 2;
    running.n_ctx = strtol(argv[2], NULL, 10);
    running.n_threads = running.n_threads_batch = 1;
    running.type_k = running.type_v = GGML_TYPE_F32;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    loading.vocab_only = running.n_ctx == 0;
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], loading);
    if (!model || (running.n_ctx > 0 && !(context = llama_init_from_model(model, running))))
        return 1;
    vocabulary = llama_model_get_vocab(model);
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;)
        serve(model, line);
    free(line);
    return 0;
}
