#include "model/family.h"

#include "base/scan.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

// Of the released templates, by hash_lines.
#define M3_TEMPLATE_HASH 0xB4A5D52C002A205FU
#define M31_TEMPLATE_HASH 0xE571227988B73EC9U

static bool contains(em_string source, const char *part) {
    return memmem(source.data, source.length, part, strlen(part)) != NULL;
}

static em_string trim_end(em_string text) {
    while (text.length > 0 && em_is_blank(text.data[text.length - 1]))
        text.length--;
    return text;
}

// FNV-1a.
static uint64_t hash_byte(uint64_t hash, char byte) {
    return (hash ^ (uint8_t)byte) * 0x100000001B3U;
}

// Leaves out what editors change unasked: a byte order mark, and white space at the ends of lines and of the file.
static uint64_t hash_lines(em_string source) {
    uint64_t hash = 0xCBF29CE484222325U;
    em_string rest = trim_end(em_without_bom(source));
    while (rest.length > 0) {
        const char *newline = memchr(rest.data, '\n', rest.length);
        const size_t line_bytes = newline ? (size_t)(newline - rest.data) + 1 : rest.length;
        const em_string line = trim_end((em_string){rest.data, line_bytes});
        for (size_t i = 0; i < line.length; i++)
            hash = hash_byte(hash, line.data[i]);
        hash = hash_byte(hash, '\n');
        rest = em_string_after(rest, line_bytes);
    }
    return hash;
}

// By the fixed strings that it writes, without running it.
em_template_identity em_identify_template(em_string source) {
    // M2's template has the same turn markers, but neither of these.
    if (!source.data || !contains(source, "]<]minimax[>[") || !contains(source, "<mm:think>"))
        return (em_template_identity){EM_FAMILY_UNKNOWN, false};
    if (contains(source, "<model_id>") || contains(source, "Your model version is MiniMax-M3.1"))
        return (em_template_identity){EM_FAMILY_M31, hash_lines(source) == M31_TEMPLATE_HASH};
    return (em_template_identity){EM_FAMILY_M3, hash_lines(source) == M3_TEMPLATE_HASH};
}

// An override does not change what the weights are, so it does not count.
static bool states(const em_gguf *gguf, const char *key, double number) {
    const em_gguf_value *value = em_gguf_find(gguf, key);
    double stated;
    return em_gguf_number(value, 0, &stated) && !value->owned && stated == number;
}

static em_family family_by_key(const em_gguf *gguf, const char *key, double of_m3, double of_m31) {
    if (states(gguf, key, of_m31))
        return EM_FAMILY_M31;
    return states(gguf, key, of_m3) ? EM_FAMILY_M3 : EM_FAMILY_UNKNOWN;
}

em_family em_family_by_rope(const em_gguf *model) {
    if (!states(model, "minimax-m3.embedding_length", 6144) || !states(model, "minimax-m3.block_count", 60))
        return EM_FAMILY_UNKNOWN;
    return family_by_key(model, "minimax-m3.rope.freq_base", 5e6, 1e7);
}

em_family em_family_by_picture_size(const em_gguf *mmproj) {
    if (!states(mmproj, "clip.vision.embedding_length", 1280) || !states(mmproj, "clip.vision.block_count", 32))
        return EM_FAMILY_UNKNOWN;
    return family_by_key(mmproj, "clip.vision.image_size", 2016, 672);
}

em_family em_family_in_name(em_string name) {
    char text[NAME_MAX + 2];
    snprintf(text, sizeof text, "%.*s ", (int)EM_MIN(name.length, NAME_MAX), name.data ? name.data : "");
    if (fnmatch("*m3.1[!0-9]*", text, FNM_CASEFOLD) == 0 || fnmatch("*m3?1?flash*", text, FNM_CASEFOLD) == 0)
        return EM_FAMILY_M31;
    return fnmatch("*minimax?m3[!0-9]*", text, FNM_CASEFOLD) == 0 ? EM_FAMILY_M3 : EM_FAMILY_UNKNOWN;
}

bool em_families_differ(em_family a, em_family b) {
    return a != b && a != EM_FAMILY_UNKNOWN && b != EM_FAMILY_UNKNOWN;
}

const char *em_family_name(em_family family) {
    return family == EM_FAMILY_M31 ? "MiniMax-M3.1-Flash" : "MiniMax-M3";
}
