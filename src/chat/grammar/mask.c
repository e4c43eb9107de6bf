#include "chat/grammar/mask.h"

#include "chat/markers.h"

#include <math.h>

typedef struct {
    em_matcher *matcher;
    const em_token_index *index;
    uint64_t *allowed;
} masker;

int em_marker_symbol(const em_token_index *index, int32_t token) {
    if (token == index->tag_prefix)
        return EM_SYMBOL_TAG_PREFIX;
    if (token == index->think_start)
        return EM_SYMBOL_THINK_START;
    return token == index->think_end ? EM_SYMBOL_THINK_END : 0;
}

static void clear_bit(uint64_t *bits, int32_t token) {
    bits[token / 64] &= ~((uint64_t)1 << token % 64);
}

// ---- Text tokens ----

static void walk(const masker *mask, const em_trie_node *nodes, int first, int end, const em_cursor *cursor) {
    for (int at = first; at < end; at = nodes[at].end) {
        em_cursor next = *cursor;
        if (!em_step(mask->matcher, &next, nodes[at].byte))
            continue;
        if (nodes[at].token != EM_NO_TOKEN)
            em_set_bit(mask->allowed, nodes[at].token);
        if (at + 1 < nodes[at].end)
            walk(mask, nodes, at + 1, nodes[at].end, &next);
    }
}

static void walk_trie(const masker *mask, const em_trie *trie, const em_cursor *cursor) {
    walk(mask, trie->items, 0, (int)trie->count, cursor);
}

static void drop_longer_than(const masker *mask, int room) {
    for (size_t word = 0; word < mask->index->mask_words; word++) {
        uint64_t short_enough = 0;
        for (int bit = 0; bit < 64; bit++)
            short_enough |= (uint64_t)(mask->index->characters[word * 64 + bit] <= room) << bit;
        mask->allowed[word] &= short_enough;
    }
}

static void allow_text_tokens(const masker *mask, const em_cursor *cursor) {
    const em_token_index *index = mask->index;
    const em_opening opening = em_opening_at(mask->matcher, cursor);
    if (opening.room <= 0) {
        memset(mask->allowed, 0, index->mask_words * sizeof *mask->allowed);
        walk_trie(mask, &index->text_tokens, cursor);
        return;
    }
    memcpy(mask->allowed, index->splits[opening.kind].plain, index->mask_words * sizeof *mask->allowed);
    if (opening.room < index->most_characters) {
        drop_longer_than(mask, opening.room);
        // A longer token may still be part of a fixed word.
        em_cursor in_words = *cursor;
        in_words.skips_free_text = true;
        walk_trie(mask, &index->text_tokens, &in_words);
    }
    walk_trie(mask, &index->splits[opening.kind].others, cursor);
}

// ---- Markers ----

static void decide_markers(const masker *mask, const em_cursor *cursor) {
    const em_token_index *index = mask->index;
    const int32_t markers[] = {index->turn_end, index->tag_prefix, index->think_start, index->think_end};
    for (size_t i = 0; i < EM_COUNT(markers); i++) {
        em_cursor next = *cursor;
        const int symbol = em_marker_symbol(index, markers[i]);
        if (symbol ? em_step(mask->matcher, &next, symbol) : em_may_end(mask->matcher, cursor))
            em_set_bit(mask->allowed, markers[i]);
        else
            clear_bit(mask->allowed, markers[i]);
    }
}

// The parser reads bytes, so it would obey a marker that was spelled out of pieces. This bans the last piece.
static void ban_spelling(const masker *mask, const em_cursor *cursor, const char *marker) {
    const em_string output = em_output_at(mask->matcher, (em_span){0, cursor->output_bytes});
    for (size_t written = 1; written < strlen(marker) && written <= output.length; written++) {
        if (memcmp(output.data + output.length - written, marker, written) != 0)
            continue;
        const em_span nodes = em_tokens_beginning_with(mask->index, em_string_of(marker + written));
        for (int at = nodes.first; at < em_span_end(nodes); at++)
            if (mask->index->text_tokens.items[at].token != EM_NO_TOKEN)
                clear_bit(mask->allowed, mask->index->text_tokens.items[at].token);
    }
}

static void ban_forged_markers(const masker *mask, const em_cursor *cursor) {
    ban_spelling(mask, cursor, EM_TAG_PREFIX);
    // The first piece of a marker already counts as text here, so the ban must last into that phase.
    if (cursor->phase <= EM_PHASE_TEXT) {
        ban_spelling(mask, cursor, EM_THINK_START);
        ban_spelling(mask, cursor, EM_THINK_END);
    }
    for (size_t i = 0; i < mask->index->forgeries.count; i++)
        clear_bit(mask->allowed, mask->index->forgeries.items[i]);
}

// ---- Logits ----

static void ban_all(float *logits, int count) {
    for (int i = 0; i < count; i++)
        logits[i] = -INFINITY;
}

// For up to 64 tokens.
static void write_word(float *logits, int count, uint64_t allowed) {
    if (count == 64 && allowed == 0) {
        ban_all(logits, 64);
        return;
    }
    for (uint64_t banned = ~allowed; banned != 0 && __builtin_ctzll(banned) < count; banned &= banned - 1)
        logits[__builtin_ctzll(banned)] = -INFINITY;
}

static bool write_logits(const masker *mask, float *logits, int vocabulary) {
    const int known = EM_MIN(vocabulary, mask->index->table->count);
    uint64_t any_allowed = 0;
    for (int first = 0; first < known; first += 64) {
        any_allowed |= mask->allowed[first / 64];
        if (mask->allowed[first / 64] != UINT64_MAX)
            write_word(logits + first, EM_MIN(64, known - first), mask->allowed[first / 64]);
    }
    ban_all(logits + known, vocabulary - known);
    return any_allowed != 0;
}

bool em_mask_logits(em_matcher *matcher, const em_cursor *cursor, const em_token_index *index, uint64_t *allowed,
                    float *logits, int vocabulary) {
    const masker mask = {matcher, index, allowed};
    if (em_takes_any_text(cursor))
        memset(allowed, 0xFF, index->mask_words * sizeof *allowed);
    else
        allow_text_tokens(&mask, cursor);
    decide_markers(&mask, cursor);
    ban_forged_markers(&mask, cursor);
    return write_logits(&mask, logits, vocabulary);
}
