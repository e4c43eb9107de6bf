// A small vocabulary in a GGUF file of its own, for the tests of text and chat.
#pragma once

#include "emtri.h"

// Ids 0 to 255 are the bytes. Then come the merges' results, U+FFFD, the added tokens and two ids of padding.
enum {
    TOY_AA = 256,
    TOY_AAAA,
    TOY_BC,
    TOY_AB,
    TOY_ABC, // no text merges into it, because "bc" comes before "ab"
    TOY_SPACE_T,
    TOY_TWO_NEWLINES,
    TOY_TWO_DIGITS,
    TOY_REPLACEMENT_START,
    TOY_REPLACEMENT, // stored as in Unsloth's files: not spelled, and flagged as a control token
    TOY_PROMPT_START,
    TOY_TURN_START,
    TOY_TURN_END,
    TOY_THINK_START,
    TOY_THINK_END,
    TOY_TAG_PREFIX,
    TOY_CALLS_START,
    TOY_CALLS_END,
    TOY_IMAGE,
    TOY_FILE, // "<file"
    TOY_FILENAME,
    TOY_PADDING,
    TOY_SIZE = TOY_PADDING + 2,
};

typedef struct {
    const char *spelling;
    int32_t type;
} toy_token;

// What to change in the file. Zeroed, it is sound, and has no chat template.
typedef struct {
    const char *omitted_key;
    const char *model, *pattern_name, *chat_template;
    const toy_token *extra_tokens; // from TOY_SIZE on
    const char *const *extra_merges;
    int extra_token_count, extra_merge_count;
    int changed_token; // if not 0, it gets the spelling and the type below
    const char *changed_spelling;
    int changed_type;
} toy_changes;

#define TOY_FILE_PREFIX "/tmp/emtri-toy-vocabulary-"
#define TOY_M31_TEMPLATE "]<]minimax[>[ <mm:think> <model_id>"

// Writes the file, opens it and removes it.
emtri_status toy_vocabulary_try(emtri_vocabulary **vocabulary, toy_changes changes, const emtri_file_options *options,
                                emtri_error *error);
// The same, for a file that must open.
emtri_vocabulary *toy_vocabulary_open(toy_changes changes);

// For cmocka_run_group_tests: each test's state is the sound vocabulary.
int toy_vocabulary_setup(void **state);
int toy_vocabulary_teardown(void **state);

// The tokens' bytes, followed by a NUL. The caller frees them.
char *decode_tokens(const emtri_vocabulary *vocabulary, const int32_t *tokens, int count, size_t *length);
