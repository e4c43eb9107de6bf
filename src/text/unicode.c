// NFC is put together from utf8proc's steps, because its all-in-one call orders combining marks in quadratic time.
#include "text/unicode.h"

#include "base/scan.h"

#include <stdlib.h>
#include <utf8proc.h>

enum {
    MAX_DECOMPOSITION = 4, // code points from one, by canonical mappings
    CODE_POINT_BITS = 21,
    POSITION_BITS = 32,
};

static const utf8proc_option_t nfc_options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;

typedef struct {
    int32_t *items;
    size_t count, capacity;
} code_points;

static utf8proc_ssize_t read_character(em_string text, size_t at, int32_t *code_point) {
    return utf8proc_iterate((const uint8_t *)text.data + at, (utf8proc_ssize_t)(text.length - at), code_point);
}

static bool is_ascii(char byte) {
    return (uint8_t)byte < 0x80;
}

static size_t skip_ascii(em_string text, size_t at) {
    while (at < text.length && is_ascii(text.data[at]))
        at++;
    return at;
}

size_t em_utf8_valid_bytes(em_string text) {
    size_t at = skip_ascii(text, 0);
    while (at < text.length) {
        int32_t code_point;
        const utf8proc_ssize_t bytes = read_character(text, at, &code_point);
        if (bytes < 0)
            break;
        at = skip_ascii(text, at + bytes);
    }
    return at;
}

emtri_status em_utf8_check(em_string text, emtri_error *error) {
    const size_t valid = em_utf8_valid_bytes(text);
    if (valid < text.length)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the text is not valid UTF-8: byte 0x%02X at offset %zu",
                       (uint8_t)text.data[valid], valid);
    return EMTRI_OK;
}

emtri_status emtri_repair_text(const char *bytes, size_t length, char **text, size_t *text_length, emtri_error *error) {
    em_buffer out = {0};
    for (size_t at = 0; at < length; at++) {
        const size_t valid = em_utf8_valid_bytes((em_string){bytes + at, length - at});
        em_buffer_append(&out, (em_string){bytes + at, valid});
        at += valid;
        em_buffer_append_text(&out, at < length ? EM_REPLACEMENT_CHARACTER : "");
    }
    *text_length = out.length;
    em_buffer_append(&out, (em_string){"", 1}); // so that empty text has memory too
    const emtri_status status = em_buffer_status(&out, error);
    if (status != EMTRI_OK)
        em_buffer_free(&out);
    *text = out.data;
    return status;
}

void em_append_code_point(em_buffer *out, int32_t code_point) {
    uint8_t bytes[4];
    em_buffer_append(out, (em_string){(const char *)bytes, utf8proc_encode_char(code_point, bytes)});
}

static emtri_status decompose(code_points *points, em_string text, emtri_error *error) {
    points->count = 0;
    for (size_t at = 0; at < text.length;) {
        // With room for the NUL that utf8proc_reencode ends on.
        int32_t *items =
            em_grow(points->items, &points->capacity, points->count + MAX_DECOMPOSITION + 1, sizeof *items);
        if (!items)
            return EM_OUT_OF_MEMORY(error);
        points->items = items;
        int32_t code_point;
        at += read_character(text, at, &code_point);
        points->count +=
            utf8proc_decompose_char(code_point, items + points->count, MAX_DECOMPOSITION, nfc_options, NULL);
    }
    return EMTRI_OK;
}

static uint64_t combining_class(int32_t code_point) {
    return (uint64_t)utf8proc_get_property(code_point)->combining_class;
}

static int compare_keys(const void *a, const void *b) {
    const uint64_t left = *(const uint64_t *)a;
    const uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

// By combining class; the position in the key keeps marks of one class in their order.
static emtri_status sort_marks(int32_t *marks, size_t count, emtri_error *error) {
    uint64_t *keys = malloc(count * sizeof *keys);
    if (!keys)
        return EM_OUT_OF_MEMORY(error);
    for (size_t i = 0; i < count; i++)
        keys[i] = (combining_class(marks[i]) << POSITION_BITS | i) << CODE_POINT_BITS | (uint64_t)marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        marks[i] = (int32_t)(keys[i] & ((1U << CODE_POINT_BITS) - 1));
    free(keys);
    return EMTRI_OK;
}

static emtri_status order_marks(code_points *points, emtri_error *error) {
    for (size_t start = 0; start < points->count;) {
        size_t end = start;
        while (end < points->count && combining_class(points->items[end]) != 0)
            end++;
        if (end - start > 1)
            EM_TRY(sort_marks(points->items + start, end - start, error));
        start = end + 1;
    }
    return EMTRI_OK;
}

static emtri_status append_stretch(em_buffer *out, em_string stretch, code_points *points, emtri_error *error) {
    EM_TRY(decompose(points, stretch, error));
    EM_TRY(order_marks(points, error));
    const utf8proc_ssize_t bytes = utf8proc_reencode(points->items, (utf8proc_ssize_t)points->count, nfc_options);
    em_buffer_append(out, (em_string){(const char *)points->items, bytes});
    return EMTRI_OK;
}

// Neither ASCII nor U+11A7 joins what comes before it, though utf8proc 2.8 would lose the latter in a Hangul syllable.
static bool ends_stretch(em_string rest) {
    return is_ascii(rest.data[0]) || em_string_has_prefix(rest, em_string_of("\u11A7"));
}

// ASCII stays as it is, so only each stretch of other characters needs work, with the byte that precedes it.
static emtri_status append_stretches(em_buffer *out, em_string text, code_points *points, emtri_error *error) {
    for (size_t end = skip_ascii(text, 0); end < text.length; end = skip_ascii(text, 0)) {
        const size_t start = end > 0 ? end - 1 : 0;
        end++;
        while (end < text.length && !ends_stretch(em_string_after(text, end)))
            end++;
        em_buffer_append(out, (em_string){text.data, start});
        EM_TRY(append_stretch(out, (em_string){text.data + start, end - start}, points, error));
        text = em_string_after(text, end);
    }
    em_buffer_append(out, text);
    return em_buffer_status(out, error);
}

emtri_status em_append_nfc(em_buffer *out, em_string text, emtri_error *error) {
    code_points points = {0};
    const emtri_status status = append_stretches(out, text, &points, error);
    free(points.items);
    return status;
}
