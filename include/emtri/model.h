// Part of emtri.h: the checked headers of a model's files.
#ifndef EMTRI_MODEL_H
#define EMTRI_MODEL_H

#include "basics.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct emtri_model emtri_model;

typedef struct {
    const char *indexer_path;     // a side GGUF with the indexer tensors that the model lacks
    bool dense_attention;         // let layers that lack their indexer attend densely at any length
    const char *chat_template;    // Jinja source to recognise in place of the file's
    const char *const *overrides; // "KEY=TYPE:VALUE", with a TYPE of int, float, bool or str
    int override_count;
    emtri_observer observer;
    const char *mmproj_path;                // the vision file; NULL: one that lies beside the model, if any does
    bool no_mmproj;                         // text only
    int image_min_tokens, image_max_tokens; // 0: the trained 4 and 576
    const char *draft_path;                 // a DSpark or EAGLE3 draft; NULL: one that came with the model, if any did
    bool no_draft_file;                     // drafts come only from the sequence itself
} emtri_file_options;

typedef struct {
    const char *name;
    int tensors;
    uint64_t bytes;
} emtri_type_usage;

// Its pointers live as long as the model.
typedef struct {
    const char *name;
    const char *family;          // "MiniMax-M3" or "MiniMax-M3.1-Flash"
    const char *indexer_dialect; // how the indexer tensors are named
    int files, tensors;
    uint64_t parameters, weight_bytes;
    uint64_t weight_bytes_per_token; // what decoding one token reads
    int vocabulary, width, layers, dense_ffn_layers;
    int heads, kv_heads, head_width;
    int experts, experts_used, expert_width;
    int sparse_layers, block_tokens, chosen_blocks;
    int missing_indexers; // layers that were trained sparse and have no indexer here
    int side_indexers;    // layers whose indexer comes from `indexer_path`
    int trained_context;
    int context_limit; // lower than trained_context where indexers are missing
    double rope_base;
    const emtri_type_usage *types;
    int type_count;
    const char *mmproj_path; // NULL for a model that takes only text
    const char *draft_path;  // NULL without a draft file
} emtri_model_info;

// `path` is a GGUF file, a shard of a split one, or their folder. Reads no weights.
emtri_status emtri_model_open(emtri_model **model, const char *path, const emtri_file_options *options,
                              emtri_error *error);
const emtri_model_info *emtri_model_describe(const emtri_model *model);
void emtri_model_close(emtri_model *model);

#ifdef __cplusplus
}
#endif

#endif
