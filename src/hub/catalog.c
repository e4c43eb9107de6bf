#include "hub/catalog.h"

#include "base/buffer.h"
#include "base/scan.h"
#include "format/shards.h"
#include "model/family.h"

#include <stdlib.h>
#include <strings.h>

// ---- Names ----

typedef struct {
    em_string stem;
    long number, count; // 1 of 1 for a file that is no shard
} file_name;

static file_name parse_name(const char *path) {
    const size_t length = strlen(path);
    if (!em_is_shard_name(path))
        return (file_name){{path, length - strlen(".gguf")}, 1, 1};
    const em_string stem = {path, length - strlen("-00001-of-00002.gguf")};
    const char *numbers = path + stem.length + 1;
    return (file_name){stem, strtol(numbers, NULL, 10), strtol(numbers + strlen("00001-of-"), NULL, 10)};
}

static bool is_separator(char byte) {
    return byte == '-' || byte == '.' || byte == '/';
}

static bool equals_in_any_case(em_string a, em_string b) {
    return a.length == b.length && strncasecmp(a.data, b.data, a.length) == 0;
}

static em_string last_word(em_string text) {
    size_t start = text.length;
    while (start > 0 && !is_separator(text.data[start - 1]))
        start--;
    return em_string_after(text, start);
}

// The last word, with Unsloth's "UD-" if that comes before it.
static em_string tag_of(em_string stem) {
    const em_string word = last_word(stem);
    const em_string before = {stem.data, stem.length - word.length};
    if (em_string_ends_with(before, "-") && em_string_is(last_word((em_string){before.data, before.length - 1}), "UD"))
        return em_string_after(stem, before.length - strlen("UD-"));
    return word;
}

// ---- Entries ----

static int compare_numbers(long a, long b) {
    return (a > b) - (a < b);
}

// 0 for shards of one model.
static int compare_models(const em_hub_file *a, const em_hub_file *b) {
    const file_name left = parse_name(a->path);
    const file_name right = parse_name(b->path);
    int order = compare_numbers(a->age, b->age);
    order = order ? order : memcmp(a->path, b->path, EM_MIN(left.stem.length, right.stem.length));
    order = order ? order : compare_numbers((long)left.stem.length, (long)right.stem.length);
    return order ? order : compare_numbers(left.count, right.count);
}

static int compare_files(const void *left, const void *right) {
    const int order = compare_models(left, right);
    return order ? order : strcmp(((const em_hub_file *)left)->path, ((const em_hub_file *)right)->path);
}

static em_catalog_entry gather_shards(const em_hub_file *first, const em_hub_file *end) {
    const file_name name = parse_name(first->path);
    em_catalog_entry entry = {first, .stem = name.stem, .name = tag_of(name.stem), .is_whole = true,
                              .is_model = !em_is_companion_name(first->path)};
    for (const em_hub_file *file = first; file < end && compare_models(first, file) == 0; file++) {
        entry.is_whole &= parse_name(file->path).number == ++entry.file_count;
        entry.bytes += file->bytes;
    }
    entry.is_whole &= entry.file_count == name.count;
    return entry;
}

// Of uploads under one name, the first whole one counts.
static void add_entry(em_catalog *catalog, const em_catalog_entry *entry) {
    for (em_catalog_entry *other = catalog->entries; other < catalog->entries + catalog->count; other++) {
        if (em_strings_equal(other->stem, entry->stem)) {
            if (entry->is_whole && !other->is_whole)
                *other = *entry;
            return;
        }
    }
    catalog->entries[catalog->count++] = *entry;
}

static void tell_namesakes_apart(em_catalog *catalog) {
    em_catalog_entry *entries = catalog->entries;
    for (size_t i = 0; i < catalog->count; i++) {
        const em_string tag = entries[i].name;
        for (size_t other = i + 1; other < catalog->count && entries[i].is_model; other++) {
            if (entries[other].is_model && equals_in_any_case(tag, entries[other].name)) {
                entries[i].name = entries[i].stem;
                entries[other].name = entries[other].stem;
            }
        }
    }
}

emtri_status em_catalog_build(em_catalog *catalog, emtri_error *error) {
    em_listing *listing = &catalog->listing;
    if (!(catalog->entries = calloc(listing->count + 1, sizeof *catalog->entries)))
        return EM_OUT_OF_MEMORY(error);
    if (listing->count == 0)
        return EMTRI_OK;
    qsort(listing->files, listing->count, sizeof *listing->files, compare_files);
    const em_hub_file *end = listing->files + listing->count;
    for (const em_hub_file *file = listing->files; file < end;) {
        const em_catalog_entry entry = gather_shards(file, end);
        add_entry(catalog, &entry);
        file += entry.file_count;
    }
    tell_namesakes_apart(catalog);
    return EMTRI_OK;
}

void em_catalog_free(em_catalog *catalog) {
    em_listing_free(&catalog->listing);
    free(catalog->entries);
    *catalog = (em_catalog){0};
}

const em_catalog_entry *em_catalog_find(const em_catalog *catalog, em_string stem) {
    for (size_t i = 0; i < catalog->count; i++)
        if (catalog->entries[i].is_whole && em_strings_equal(catalog->entries[i].stem, stem))
            return &catalog->entries[i];
    return NULL;
}

// ---- Choosing ----

typedef enum { FITS_NOT, FITS_SOME_WORDS, FITS_TAG, FITS_PATH } fit;

// As whole words, so that F16 does not find BF16.
static bool has_words(em_string stem, em_string words) {
    for (size_t at = 0; at + words.length <= stem.length; at++) {
        const size_t end = at + words.length;
        if ((at == 0 || is_separator(stem.data[at - 1])) && (end == stem.length || is_separator(stem.data[end])) &&
            equals_in_any_case((em_string){stem.data + at, words.length}, words))
            return true;
    }
    return false;
}

static fit rate_fit(const em_catalog_entry *entry, const char *quant) {
    if (!quant)
        return entry->is_model ? FITS_TAG : FITS_NOT;
    const em_string wanted = em_string_of(quant);
    if (em_strings_equal(entry->stem, em_has_extension(quant, ".gguf") ? parse_name(quant).stem : wanted))
        return FITS_PATH;
    if (!entry->is_model)
        return FITS_NOT;
    if (equals_in_any_case(tag_of(entry->stem), wanted) || strcmp(em_last_part(entry->files->path), quant) == 0)
        return FITS_TAG;
    return has_words(entry->stem, wanted) ? FITS_SOME_WORDS : FITS_NOT;
}

// Names the models that fit as well as `best`, which for FITS_NOT are all.
static emtri_status refuse(const em_catalog *catalog, const char *quant, const char *label, fit best,
                           emtri_error *error) {
    em_buffer names = {0};
    for (const em_catalog_entry *entry = catalog->entries; entry < catalog->entries + catalog->count; entry++) {
        if (entry->is_model && rate_fit(entry, quant) == best) {
            em_buffer_append_text(&names, names.length ? ", " : "");
            em_buffer_append(&names, entry->name);
        }
    }
    if (names.failed) {
        em_buffer_free(&names);
        return EM_OUT_OF_MEMORY(error);
    }
    if (names.length == 0)
        em_set_error(error, "%s holds no GGUF model", label);
    else if (!quant)
        em_set_error(error, "%s holds several models; name one after a colon: %s", label, names.data);
    else if (best == FITS_NOT)
        em_set_error(error, "%s holds no \"%.200s\", but these: %s", label, quant, names.data);
    else
        em_set_error(error, "%s holds several models that \"%.200s\" fits; name one: %s", label, quant, names.data);
    em_buffer_free(&names);
    return EMTRI_ERROR_ARGUMENT;
}

emtri_status em_catalog_choose(const em_catalog *catalog, const char *quant, const char *label,
                               const em_catalog_entry **chosen, emtri_error *error) {
    const em_catalog_entry *found = NULL;
    fit best = FITS_NOT;
    int equals = 0;
    for (size_t i = 0; i < catalog->count; i++) {
        const fit rating = rate_fit(&catalog->entries[i], quant);
        if (rating > best) {
            found = &catalog->entries[i];
            best = rating;
            equals = 0;
        }
        equals += rating == best;
    }
    if (!found || equals > 1)
        return refuse(catalog, quant, label, best, error);
    if (!found->is_whole)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s holds %d of the %ld shards of %.*s", label, found->file_count,
                       parse_name(found->files->path).count, EM_SHOW(found->name));
    *chosen = found;
    return EMTRI_OK;
}

// 4 for Q4_K_M, 16 for BF16.
static long bits_of(const em_catalog_entry *entry) {
    const em_string word = last_word(entry->stem);
    const size_t letters = strcspn(word.data, "0123456789");
    return letters < word.length ? strtol(word.data + letters, NULL, 10) : 0;
}

static em_family family_of(const em_catalog_entry *entry) {
    return em_family_in_name(em_string_of(em_last_part(entry->files->path)));
}

// Of those in the model's folder or above it: the nearest, and then the one with the most similar bit width.
const em_hub_file *em_catalog_mmproj(const em_catalog *catalog, const em_catalog_entry *model) {
    const em_catalog_entry *best = NULL;
    size_t best_depth = 0;
    long best_distance = 0;
    for (const em_catalog_entry *entry = catalog->entries; entry < catalog->entries + catalog->count; entry++) {
        const char *path = entry->files->path;
        const em_string folder = {path, (size_t)(em_last_part(path) - path)};
        if (entry == model || entry->is_model || !strcasestr(em_last_part(path), "mmproj") ||
            !em_string_has_prefix(model->stem, folder) || em_families_differ(family_of(entry), family_of(model)))
            continue;
        const long distance = labs(bits_of(entry) - bits_of(model));
        if (!best || folder.length > best_depth || (folder.length == best_depth && distance < best_distance)) {
            best = entry;
            best_depth = folder.length;
            best_distance = distance;
        }
    }
    return best ? best->files : NULL;
}
