// Text is merged as a linked list of symbols, whose possible merges wait in a heap. A long piece goes window by window.
#include "text/bpe.h"

#include "base/buffer.h"
#include "base/scan.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { NONE = -1, WINDOW_BYTES = 1024 };

typedef struct em_bpe_symbol {
    int32_t token; // EM_NO_TOKEN once merged into the symbol before it
    int32_t previous, next;
} symbol;

// ---- Reading ----

static emtri_status find_byte_tokens(em_bpe *bpe, const em_gguf *gguf, emtri_error *error) {
    for (int value = 0; value < 256; value++) {
        const char byte = (char)value;
        bpe->byte_tokens[value] = em_token_find(bpe->table, (em_string){&byte, 1});
        if (bpe->byte_tokens[value] == EM_NO_TOKEN)
            return EM_DAMAGED_TOKENIZER(error, gguf, "no token stands for the byte 0x%02X", value);
    }
    return EMTRI_OK;
}

// `line` is two spelled tokens with a space between them, and `joined` has room for as many bytes.
static bool parse_merge(const em_token_table *table, em_string line, char *joined, em_merge *merge) {
    const char *space = memchr(line.data, ' ', line.length);
    if (!space)
        return false;
    const size_t space_at = space - line.data;
    const size_t left_bytes = em_unspell((em_string){line.data, space_at}, joined);
    const size_t right_bytes = em_unspell(em_string_after(line, space_at + 1), joined + left_bytes);
    merge->left = em_token_find(table, (em_string){joined, left_bytes});
    merge->right = em_token_find(table, (em_string){joined + left_bytes, right_bytes});
    merge->result = em_token_find(table, (em_string){joined, left_bytes + right_bytes});
    // Merges usually make the tokens in the order of their ids.
    em_token_prefetch(table, em_token_text(table, merge->result + EM_PREFETCH_DISTANCE));
    return merge->left != EM_NO_TOKEN && merge->right != EM_NO_TOKEN && merge->result != EM_NO_TOKEN;
}

static emtri_status parse_merges(em_bpe *bpe, const em_gguf *gguf, const em_gguf_value *lines, emtri_error *error) {
    size_t longest = 0;
    const uint8_t *cursor = lines->data;
    for (uint64_t rank = 0; rank < lines->count; rank++) {
        const em_string line = em_gguf_next_string(&cursor);
        longest = EM_MAX(longest, line.length);
    }
    char *joined = malloc(longest + 1);
    if (!joined)
        return EM_OUT_OF_MEMORY(error);
    size_t rank = 0;
    cursor = lines->data;
    while (rank < lines->count && parse_merge(bpe->table, em_gguf_next_string(&cursor), joined, &bpe->merges[rank]))
        rank++;
    free(joined);
    if (rank < lines->count)
        return EM_DAMAGED_TOKENIZER(error, gguf, "merge %zu does not join two tokens into a third", rank);
    return EMTRI_OK;
}

// From the end, so that a pair listed twice keeps its first rank.
static emtri_status index_merges(em_bpe *bpe, int32_t count, emtri_error *error) {
    EM_TRY(em_id_map_create(&bpe->ranks, count, error));
    for (int32_t rank = count - 1; rank >= 0; rank--) {
        const em_merge *coming = &bpe->merges[EM_MAX(rank - EM_PREFETCH_DISTANCE, 0)];
        em_id_map_prefetch(&bpe->ranks, em_pair_key(coming->left, coming->right));
        const uint64_t key = em_pair_key(bpe->merges[rank].left, bpe->merges[rank].right);
        *em_id_map_find(&bpe->ranks, key) = (em_id_slot){key, rank};
    }
    return EMTRI_OK;
}

emtri_status em_bpe_read(em_bpe *bpe, const em_token_table *table, const em_gguf *gguf, emtri_error *error) {
    const em_gguf_value *lines;
    bpe->table = table;
    EM_TRY(find_byte_tokens(bpe, gguf, error));
    EM_TRY(em_tokenizer_list(gguf, "tokenizer.ggml.merges", &lines, error));
    bpe->merges = calloc(lines->count + 1, sizeof *bpe->merges);
    bpe->merges_whole = calloc(table->count, sizeof *bpe->merges_whole);
    if (!bpe->merges || !bpe->merges_whole)
        return EM_OUT_OF_MEMORY(error);
    EM_TRY(parse_merges(bpe, gguf, lines, error));
    return index_merges(bpe, (int32_t)lines->count, error);
}

void em_bpe_free(em_bpe *bpe) {
    free(bpe->merges);
    free(bpe->ranks.slots);
    free(bpe->merges_whole);
}

// ---- The queue: a heap of rank << 32 | position, so the lowest rank comes first, and then the leftmost ----

static void push(em_bpe_scratch *scratch, uint64_t entry) {
    uint64_t *queue = scratch->queue;
    size_t at = scratch->queue_length++;
    for (; at > 0 && queue[(at - 1) / 2] > entry; at = (at - 1) / 2)
        queue[at] = queue[(at - 1) / 2];
    queue[at] = entry;
}

static uint64_t pop(em_bpe_scratch *scratch) {
    uint64_t *queue = scratch->queue;
    const size_t length = --scratch->queue_length;
    const uint64_t first = queue[0];
    const uint64_t moved = queue[length];
    size_t at = 0;
    for (size_t child = 1; child < length; child = 2 * at + 1) {
        child += child + 1 < length && queue[child + 1] < queue[child];
        if (moved <= queue[child])
            break;
        queue[at] = queue[child];
        at = child;
    }
    queue[at] = moved;
    return first;
}

// ---- Encoding ----

// Queues the merge of a symbol with the next one, if there is such a merge.
static void offer_merge(const em_bpe *bpe, em_bpe_scratch *scratch, int32_t position) {
    const symbol *symbols = scratch->symbols;
    if (position == NONE || symbols[position].next == NONE)
        return;
    const int32_t rank =
        em_id_map_find(&bpe->ranks, em_pair_key(symbols[position].token, symbols[symbols[position].next].token))->id;
    if (rank == EM_NO_ID)
        return;
    __builtin_prefetch(&bpe->merges[rank]);
    push(scratch, (uint64_t)rank << 32 | (uint64_t)position);
}

static void apply_merge(const em_bpe *bpe, em_bpe_scratch *scratch, em_merge merge, int32_t position) {
    symbol *symbols = scratch->symbols;
    symbol *left = &symbols[position];
    const bool is_stale = left->token != merge.left || left->next == NONE || symbols[left->next].token != merge.right;
    if (is_stale)
        return;
    symbol *right = &symbols[left->next];
    left->token = merge.result;
    left->next = right->next;
    right->token = EM_NO_TOKEN;
    if (left->next != NONE)
        symbols[left->next].previous = position;
    offer_merge(bpe, scratch, left->previous);
    offer_merge(bpe, scratch, position);
}

static emtri_status reserve(em_bpe_scratch *scratch, size_t text_bytes, emtri_error *error) {
    symbol *symbols = em_grow(scratch->symbols, &scratch->symbol_capacity, text_bytes, sizeof *symbols);
    if (!symbols)
        return EM_OUT_OF_MEMORY(error);
    scratch->symbols = symbols;
    // One entry for each byte at first; then each merge takes one and adds at most two.
    uint64_t *queue = em_grow(scratch->queue, &scratch->queue_capacity, 2 * text_bytes, sizeof *queue);
    if (!queue)
        return EM_OUT_OF_MEMORY(error);
    scratch->queue = queue;
    return EMTRI_OK;
}

// The result is the list that begins at the first symbol.
static emtri_status merge_text(const em_bpe *bpe, em_string text, em_bpe_scratch *scratch, emtri_error *error) {
    EM_TRY(reserve(scratch, text.length, error));
    const int32_t count = (int32_t)text.length;
    for (int32_t i = 0; i < count; i++)
        scratch->symbols[i] = (symbol){bpe->byte_tokens[(uint8_t)text.data[i]], i - 1, i + 1 < count ? i + 1 : NONE};
    for (int32_t i = 0; i < count; i++)
        offer_merge(bpe, scratch, i);
    while (scratch->queue_length > 0) {
        const uint64_t entry = pop(scratch);
        apply_merge(bpe, scratch, bpe->merges[entry >> 32], (int32_t)(entry & UINT32_MAX));
    }
    return EMTRI_OK;
}

// Merges the next window of a piece together with the tokens before it, as far back as it changes them, and takes those
// off `out`. The piece's tokens begin at `first`.
//
// Tokens are a text's encoding exactly if each two neighbours are the encoding of their own bytes. So once the earliest
// token that is merged again comes out as it was, those before it stand.
static emtri_status merge_window(const em_bpe *bpe, em_string window, int first, em_bpe_scratch *scratch,
                                 em_token_list *out, emtri_error *error) {
    for (size_t reach = 1;; reach *= 2) {
        for (size_t i = 0; i < reach && out->count > first; i++) {
            const size_t bytes = em_token_text(bpe->table, out->ids[--out->count]).length;
            window = (em_string){window.data - bytes, window.length + bytes};
        }
        EM_TRY(merge_text(bpe, window, scratch, error));
        if (out->count == first || scratch->symbols[0].token == out->ids[out->count])
            return EMTRI_OK;
    }
}

emtri_status em_bpe_encode(const em_bpe *bpe, em_string piece, em_bpe_scratch *scratch, em_token_list *out,
                           emtri_error *error) {
    const int32_t whole = em_token_find(bpe->table, piece);
    if (whole != EM_NO_TOKEN && atomic_load_explicit(&bpe->merges_whole[whole], memory_order_relaxed))
        return em_token_list_add(out, whole, error);
    const int first = out->count;
    for (size_t done = 0; done < piece.length; done += WINDOW_BYTES) {
        const em_string window = {piece.data + done, EM_MIN(piece.length - done, WINDOW_BYTES)};
        EM_TRY(merge_window(bpe, window, first, scratch, out, error));
        for (int32_t at = 0; at != NONE; at = scratch->symbols[at].next)
            EM_TRY(em_token_list_add(out, scratch->symbols[at].token, error));
    }
    if (out->ids[first] == whole)
        atomic_store_explicit(&bpe->merges_whole[whole], true, memory_order_relaxed);
    return EMTRI_OK;
}

void em_bpe_scratch_free(em_bpe_scratch *scratch) {
    free(scratch->symbols);
    free(scratch->queue);
}
