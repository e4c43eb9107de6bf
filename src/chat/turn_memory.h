// Remembers the tokens of the turns that were generated. Clients return a turn in their own spelling, and rendering
// that would lose the prefix cache from there on. Every call is thread-safe.
#pragma once

#include "chat/turn_folder.h"

// The turns of one scope. A copy with another `scope` shares the store, and sees none of these turns.
typedef struct {
    struct em_turn_store *store;
    em_digest scope;
} em_turn_memory;

// Past `capacity_bytes`, the turns that were least lately used are forgotten. NULL if memory runs out.
em_turn_memory *em_turn_memory_create(size_t capacity_bytes);
void em_turn_memory_free(em_turn_memory *memory);

// Before any other use: has it keep its turns in the folder too, which it takes over, and look there for those that it
// lacks. It finds the ones that were kept with the same `identity`, which clients should not know.
void em_turn_memory_use_folder(em_turn_memory *memory, em_turn_folder *folder, em_digest identity);

// The seed for hashing histories, which no client sees.
uint64_t em_turn_memory_seed(const em_turn_memory *memory);

// Does nothing if memory runs out.
void em_turn_memory_add(em_turn_memory *memory, XXH128_hash_t history, const em_message *turn);

// The tokens of a turn that followed the same history and means the same, or none. A turn without reasoning matches
// any reasoning. Free their `ids`.
em_token_list em_turn_memory_recall(em_turn_memory *memory, em_turn_view turn);
