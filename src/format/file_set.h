// All the shards of a model, with their tensors found by name.
#pragma once

#include "format/gguf.h"

typedef struct {
    const em_gguf_tensor *tensor;
    const em_gguf *shard;
    bool claimed; // for the reader to mark, so that it can see what it left
} em_named_tensor;

typedef struct {
    em_gguf *shards; // the first holds the metadata
    int shard_count;
    em_named_tensor *tensors; // sorted by name
    size_t tensor_count;
} em_file_set;

// Takes over `first` whatever happens, opens the other shards, and checks every tensor. Close the set after a failure
// too.
emtri_status em_file_set_open(em_file_set *set, em_gguf *first, emtri_error *error);
// Does nothing to a zeroed set.
void em_file_set_close(em_file_set *set);

// NULL if there is none.
em_named_tensor *em_file_set_find(const em_file_set *set, const char *name);
