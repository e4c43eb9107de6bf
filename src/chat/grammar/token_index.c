#include "chat/grammar/token_index.h"

#include "chat/grammar/words.h"
#include "chat/markers.h"
#include "text/unicode.h"

#include <stdlib.h>

typedef EM_LIST(em_added_token) token_texts;

// ---- Kinds of tokens ----

static bool holds_marker(em_string text) {
    return em_holds(text, EM_TAG_PREFIX) || em_holds(text, EM_THINK_START) || em_holds(text, EM_THINK_END);
}

// Added tokens such as <filename> and <tool_call> are tags or text, whatever a file flags them as.
static bool is_control(const em_token_table *table, int32_t token) {
    return table->is_added[token] && em_token_text(table, token).data[0] != '<';
}

static bool is_special_byte(em_free_text kind, uint8_t byte) {
    if (kind == EM_FREE_JSON_STRING)
        return byte < ' ' || byte == '"' || byte == '\\';
    // With "=" a name may turn into the start of a call.
    return kind != EM_FREE_ELEMENT_TEXT && (!em_may_be_in_tag(byte) || byte == '=');
}

static bool is_plain(em_free_text kind, em_string characters) {
    if (kind == EM_FREE_TAG_START && !em_may_begin_tag((uint8_t)characters.data[0]))
        return false;
    for (size_t i = 0; i < characters.length; i++)
        if (is_special_byte(kind, (uint8_t)characters.data[i]))
            return false;
    return true;
}

// ---- Tries ----

typedef struct {
    em_trie *trie;
    em_string last;               // the token added last
    int path[EM_MAX_TOKEN_BYTES]; // its nodes
} trie_builder;

static void close_nodes(trie_builder *builder, size_t kept_depth) {
    for (size_t depth = kept_depth; depth < builder->last.length; depth++)
        builder->trie->items[builder->path[depth]].end = (int32_t)builder->trie->count;
}

// Tokens come sorted. Two of the same bytes end in sibling nodes.
static emtri_status add_to_trie(trie_builder *builder, em_added_token token, emtri_error *error) {
    size_t shared = 0;
    while (shared < EM_MIN(builder->last.length, token.text.length - 1) &&
           builder->last.data[shared] == token.text.data[shared])
        shared++;
    close_nodes(builder, shared);
    for (size_t depth = shared; depth < token.text.length; depth++) {
        const em_trie_node node = {.token = depth + 1 == token.text.length ? token.token : EM_NO_TOKEN,
                                   .byte = (uint8_t)token.text.data[depth]};
        builder->path[depth] = (int)builder->trie->count;
        EM_TRY(EM_LIST_ADD(*builder->trie, node, error));
    }
    builder->last = token.text;
    return EMTRI_OK;
}

// `left_out` has a bit for each token, or is NULL.
static emtri_status build_trie(em_trie *trie, const token_texts *sorted, const uint64_t *left_out, emtri_error *error) {
    trie_builder builder = {.trie = trie};
    for (size_t i = 0; i < sorted->count; i++) {
        const int32_t token = sorted->items[i].token;
        if (!left_out || !(left_out[token / 64] >> token % 64 & 1))
            EM_TRY(add_to_trie(&builder, sorted->items[i], error));
    }
    close_nodes(&builder, 0);
    return EMTRI_OK;
}

em_span em_tokens_beginning_with(const em_token_index *index, em_string prefix) {
    const em_trie_node *nodes = index->text_tokens.items;
    int first = 0;
    int end = (int)index->text_tokens.count;
    for (size_t depth = 0;; depth++) {
        const uint8_t byte = (uint8_t)prefix.data[depth];
        while (first < end && nodes[first].byte != byte)
            first = nodes[first].end;
        if (first == end)
            return (em_span){0};
        int last = first;
        while (nodes[last].end < end && nodes[nodes[last].end].byte == byte)
            last = nodes[last].end;
        end = nodes[last].end;
        if (depth + 1 == prefix.length)
            return (em_span){first, end - first};
        first = last + 1;
    }
}

// ---- The index ----

static int compare_tokens(const void *one, const void *other) {
    return em_compare_bytes(((const em_added_token *)one)->text, ((const em_added_token *)other)->text);
}

static void mark_plain(em_token_index *index, em_added_token token) {
    if (em_utf8_valid_bytes(token.text) < token.text.length)
        return;
    const int characters = (int)em_count_characters(token.text);
    index->characters[token.token] = (uint8_t)characters;
    index->most_characters = EM_MAX(index->most_characters, characters);
    for (em_free_text kind = 0; kind < EM_FREE_TEXT_KINDS; kind++)
        if (is_plain(kind, token.text))
            em_set_bit(index->splits[kind].plain, token.token);
}

static emtri_status sort_out_tokens(em_token_index *index, token_texts *texts, emtri_error *error) {
    for (int32_t token = 0; token < index->table->count; token++) {
        const em_added_token entry = {em_token_text(index->table, token), token};
        if (token == index->think_start || token == index->think_end || token == index->tag_prefix)
            continue;
        if (holds_marker(entry.text)) {
            EM_TRY(EM_LIST_ADD(index->forgeries, token, error));
        } else if (entry.text.length > 0 && entry.text.length <= EM_MAX_TOKEN_BYTES &&
                   !is_control(index->table, token)) {
            EM_TRY(EM_LIST_ADD(*texts, entry, error));
            mark_plain(index, entry);
        }
    }
    if (texts->count > 0)
        qsort(texts->items, texts->count, sizeof *texts->items, compare_tokens);
    return EMTRI_OK;
}

static emtri_status fill_index(em_token_index *index, token_texts *texts, emtri_error *error) {
    index->characters = calloc(index->mask_words, 64);
    if (!index->characters)
        return EM_OUT_OF_MEMORY(error);
    for (int kind = 0; kind < EM_FREE_TEXT_KINDS; kind++) {
        index->splits[kind].plain = calloc(index->mask_words, sizeof(uint64_t));
        if (!index->splits[kind].plain)
            return EM_OUT_OF_MEMORY(error);
    }
    EM_TRY(sort_out_tokens(index, texts, error));
    for (int kind = 0; kind < EM_FREE_TEXT_KINDS; kind++)
        EM_TRY(build_trie(&index->splits[kind].others, texts, index->splits[kind].plain, error));
    return build_trie(&index->text_tokens, texts, NULL, error);
}

emtri_status em_token_index_create(em_token_index **index, const em_tokenizer *tokenizer, emtri_error *error) {
    *index = NULL;
    em_token_index *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    *made = (em_token_index){
        .table = &tokenizer->table,
        .turn_end = em_added_token_id(tokenizer, em_string_of(EM_TURN_END)),
        .think_start = em_added_token_id(tokenizer, em_string_of(EM_THINK_START)),
        .think_end = em_added_token_id(tokenizer, em_string_of(EM_THINK_END)),
        .tag_prefix = em_added_token_id(tokenizer, em_string_of(EM_TAG_PREFIX)),
        .mask_words = (size_t)tokenizer->table.count / 64 + 1,
    };
    token_texts texts = {0};
    const emtri_status status = fill_index(made, &texts, error);
    free(texts.items);
    if (status == EMTRI_OK)
        *index = made;
    else
        em_token_index_free(made);
    return status;
}

void em_token_index_free(em_token_index *index) {
    if (!index)
        return;
    for (int kind = 0; kind < EM_FREE_TEXT_KINDS; kind++) {
        free(index->splits[kind].plain);
        free(index->splits[kind].others.items);
    }
    free(index->text_tokens.items);
    free(index->characters);
    free(index->forgeries.items);
    free(index);
}
