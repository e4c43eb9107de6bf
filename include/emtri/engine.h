// Part of emtri.h: loaded weights, and the sequences that they evaluate.
#ifndef EMTRI_ENGINE_H
#define EMTRI_ENGINE_H

#include "model.h"
#include "placement.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Engine: loaded weights, threads and the cache ----

typedef struct emtri_engine emtri_engine;
typedef struct emtri_sequence emtri_sequence;

typedef enum { EMTRI_CACHE_F16, EMTRI_CACHE_Q8_0, EMTRI_CACHE_Q4_0 } emtri_cache_type;

typedef enum {
    EMTRI_LOAD_AUTO, // read the weights if they fit in memory, else map them
    EMTRI_LOAD_READ, // into huge pages: the fastest to run
    EMTRI_LOAD_MAP,  // through the page cache: the fastest to start again
} emtri_load_mode;

enum { EMTRI_MAX_DRAFT_TOKENS = 7 };

typedef struct {
    int threads;   // 0: one for each physical core that the process may use
    int context;   // the most tokens in one sequence; 0: the model's context_limit
    int sequences; // the most sequences at one time; 0: one
    int step_rows; // the most rows in one step; 0: 2048
    emtri_cache_type key_cache, value_cache;
    emtri_load_mode load_mode;
    bool exact;              // plain C, with float32 activations and cache whatever the cache types say
    emtri_observer observer; // kept: it also hears of evaluation, between layers
    emtri_placement placement;
    const char *instruction_set; // the highest that the CPU may use, by the name in `kernels`; NULL: the best
    // The most guessed tokens that one pass checks for a sequence, up to EMTRI_MAX_DRAFT_TOKENS.
    // 0: that many; negative: no drafts.
    int draft_tokens;
} emtri_engine_options;

typedef struct {
    int threads, context, step_rows, vocabulary;
    const char *kernels; // the instruction set, such as "avx2", or "plain"
    bool mapped;
    uint64_t cache_bytes_per_token;
} emtri_engine_info;

// Loads the weights and warms up.
emtri_status emtri_engine_create(emtri_engine **engine, const emtri_model *model, const emtri_engine_options *options,
                                 emtri_error *error);
const emtri_engine_info *emtri_engine_describe(const emtri_engine *engine);
void emtri_engine_free(emtri_engine *engine);

// Whether a sequence of `tokens` would fit an engine with these options. It lets a program refuse before loading.
emtri_status emtri_check_context(const emtri_model *model, const emtri_engine_options *options, int64_t tokens,
                                 emtri_error *error);

// The rate at which the engine's threads read memory, in bytes a second.
emtri_status emtri_engine_measure_bandwidth(emtri_engine *engine, double *bytes_per_second, emtri_error *error);

// ---- Sequence: one timeline of tokens with its cache ----

emtri_status emtri_sequence_create(emtri_sequence **sequence, emtri_engine *engine, emtri_error *error);
void emtri_sequence_free(emtri_sequence *sequence);
emtri_engine *emtri_sequence_engine(const emtri_sequence *sequence);
int emtri_sequence_length(const emtri_sequence *sequence);

// Forgets all but the first `length` tokens. What follows is as if the others had never been there.
void emtri_sequence_truncate(emtri_sequence *sequence, int length);

// Makes the sequence hold exactly `tokens`, evaluating only what it does not hold already. `*logits` are those of the
// last token, one for each vocabulary entry, valid until the engine's next call. `reused` may be NULL.
emtri_status emtri_sequence_sync(emtri_sequence *sequence, const int32_t *tokens, int count, const float **logits,
                                 int *reused, emtri_error *error);

// Appends one token. `*logits` as above.
emtri_status emtri_sequence_append(emtri_sequence *sequence, int32_t token, const float **logits, emtri_error *error);

// Chooses a sequence's tokens. Its functions must not call the engine.
typedef struct {
    // Takes the logits after the latest token, which it may overwrite. It gives the next token, or false to end.
    bool (*next_token)(void *user, float *logits, int32_t *token);
    // May be NULL. Writes up to `most` tokens that it expects to give next, as by a grammar, and gives their number.
    int (*foresee)(void *user, int32_t *tokens, int most);
    void *user;
} emtri_generator;

typedef struct {
    int64_t drafted, accepted; // the guessed tokens that were evaluated, and those of them that were right
    int64_t checks;            // the passes that had any
} emtri_draft_counts;

// Appends `token`, and then each one that the generator gives, until it ends. The generator sees what a loop over
// emtri_sequence_append would show it, but drafts let one pass serve several tokens. It adds to `counts`, or NULL.
emtri_status emtri_sequence_generate(emtri_sequence *sequence, int32_t token, const emtri_generator *generator,
                                     emtri_draft_counts *counts, emtri_error *error);

// Lengthens the sequence to `length` with a random cache. Later logits mean nothing: this is for timing at depth.
emtri_status emtri_sequence_fill_random(emtri_sequence *sequence, int length, emtri_error *error);

// Tokens to append to one sequence, as part of a batch.
typedef struct {
    emtri_sequence *sequence;
    const int32_t *tokens;
    int count;
    int logit_rows; // how many of the last tokens need logits
    float *logits;  // out: [logit_rows][vocabulary]
    // Optional outs, ascending in each list: what the router and the indexer chose.
    int32_t *experts; // [count][layers - dense_ffn_layers][experts_used]
    int32_t *blocks;  // [count][sparse_layers][kv_heads][chosen_blocks], padded with -1
} emtri_feed;

// Evaluates feeds of different sequences together. After a failure or an interruption each sequence holds its old
// tokens and a prefix, perhaps empty, of its feed.
emtri_status emtri_engine_evaluate(emtri_engine *engine, const emtri_feed *feeds, int feed_count, emtri_error *error);

#ifdef __cplusplus
}
#endif

#endif
