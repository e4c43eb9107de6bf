#include "chat/grammar/token_index.h"

#include "base/scan.h"
#include "chat/grammar/characters.h"
#include "chat/grammar/words.h"
#include "chat/markers.h"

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

// What a token does between two characters of free text.
typedef enum { TOKEN_PLAIN, TOKEN_TO_BE_TRIED, TOKEN_IMPOSSIBLE } token_effect;

// Whether the byte may end the text, or change what it is.
static bool is_special_byte(em_free_text kind, uint8_t byte) {
    if (kind == EM_FREE_JSON_STRING)
        return byte == '"' || byte == '\\';
    // With "=" a name may turn into the start of a call.
    return kind != EM_FREE_ELEMENT_TEXT && (!em_may_be_in_tag(byte) || byte == '=');
}

// `rest` begins with a special byte.
static bool may_go_on_with(em_string rest) {
    if (rest.data[0] != '"')
        return (uint8_t)rest.data[0] >= ' ';
    const em_string after_quote = em_trim_start(em_string_after(rest, 1));
    return after_quote.length == 0 || strchr(",:]}", after_quote.data[0]);
}

static token_effect effect_of(em_free_text kind, em_string text) {
    if (kind == EM_FREE_TAG_START && !em_may_begin_tag((uint8_t)text.data[0]))
        return text.data[0] == '/' ? TOKEN_TO_BE_TRIED : TOKEN_IMPOSSIBLE;
    em_scan scan = {.state = EM_SCAN_BETWEEN, .is_quoted = kind == EM_FREE_JSON_STRING};
    for (size_t i = 0; i < text.length && scan.state != EM_SCAN_FAILED; i++) {
        if (is_special_byte(kind, (uint8_t)text.data[i]))
            return may_go_on_with(em_string_after(text, i)) ? TOKEN_TO_BE_TRIED : TOKEN_IMPOSSIBLE;
        em_scan_byte(&scan, (uint8_t)text.data[i]);
    }
    return scan.state == EM_SCAN_FAILED ? TOKEN_IMPOSSIBLE : TOKEN_PLAIN;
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

static emtri_status build_trie(em_trie *trie, const token_texts *sorted, emtri_error *error) {
    trie_builder builder = {.trie = trie};
    for (size_t i = 0; i < sorted->count; i++)
        EM_TRY(add_to_trie(&builder, sorted->items[i], error));
    close_nodes(&builder, 0);
    return EMTRI_OK;
}

static emtri_status split_tokens(em_token_split *split, em_free_text kind, const token_texts *sorted,
                                 emtri_error *error) {
    trie_builder builder = {.trie = &split->others};
    for (size_t i = 0; i < sorted->count; i++) {
        const token_effect effect = effect_of(kind, sorted->items[i].text);
        if (effect == TOKEN_PLAIN)
            em_set_bit(split->plain, sorted->items[i].token);
        else if (effect == TOKEN_TO_BE_TRIED)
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
            index->characters[token] = (uint8_t)em_count_characters(entry.text);
            index->most_characters = EM_MAX(index->most_characters, index->characters[token]);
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
        EM_TRY(split_tokens(&index->splits[kind], kind, texts, error));
    return build_trie(&index->text_tokens, texts, error);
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
