#include "eval/saved_logits.h"

#include "base/error.h"
#include "base/util.h"

#include <math.h>

#define MAGIC "_logits_"

typedef struct {
    char magic[8];
    int32_t window, vocabulary, window_count;
} file_header;

// A code stands for lowest + step * code. The codes are padded to an even number.
typedef struct {
    float step, lowest;
    uint16_t codes[];
} saved_row;

// All that lies further below a row's largest logit has one code.
static const float KEPT_RANGE = 16;

static uint64_t row_bytes(const em_saved_logits *saved) {
    return sizeof(saved_row) + EM_ROUND_UP((uint64_t)saved->vocabulary, 2) * sizeof(uint16_t);
}

static uint64_t rows_per_window(const em_saved_logits *saved) {
    return saved->window - 1 - saved->first_row;
}

emtri_status em_saved_logits_open(em_saved_logits *saved, const char *path, emtri_error *error) {
    *saved = (em_saved_logits){0};
    EM_TRY(em_file_open(&saved->file, path, error));
    const file_header *header = (const file_header *)saved->file.data;
    if (saved->file.bytes < sizeof *header || memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: not a file that llama-perplexity has saved its logits in", path);
    const int64_t token_count = (int64_t)header->window * header->window_count;
    if (header->window < 3 || header->vocabulary < 1 || token_count < 1 || token_count > INT32_MAX)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: its header is damaged", path);

    saved->vocabulary = header->vocabulary;
    saved->window = header->window;
    saved->first_row = header->window / 2;
    saved->token_count = (int)token_count;
    saved->tokens = (const int32_t *)(header + 1);
    const uint64_t bytes = sizeof *header + token_count * sizeof *saved->tokens +
                           header->window_count * rows_per_window(saved) * row_bytes(saved);
    if (saved->file.bytes != bytes)
        return EM_FAIL(error, EMTRI_ERROR_FILE,
                       "%s: it has %llu bytes and should have %llu; did llama-perplexity finish?", path,
                       (unsigned long long)saved->file.bytes, (unsigned long long)bytes);
    return EMTRI_OK;
}

void em_saved_logits_close(em_saved_logits *saved) {
    em_file_close(&saved->file);
}

bool em_saved_logits_have(const em_saved_logits *saved, int position) {
    const int in_window = position % saved->window;
    return in_window >= saved->first_row && in_window < saved->window - 1;
}

void em_saved_logits_read(const em_saved_logits *saved, int position, float *log_chances) {
    const uint64_t number =
        position / saved->window * rows_per_window(saved) + position % saved->window - saved->first_row;
    const uint8_t *rows = (const uint8_t *)(saved->tokens + saved->token_count);
    const saved_row *row = (const saved_row *)(rows + number * row_bytes(saved));
    for (int token = 0; token < saved->vocabulary; token++) {
        const float log_chance = row->lowest + row->step * (float)row->codes[token];
        log_chances[token] = log_chance <= -KEPT_RANGE ? -INFINITY : log_chance;
    }
}
