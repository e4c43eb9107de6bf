// Which vision file goes with a model.
#include "model/mmproj.h"

#include "model/neighbours.h"

enum { MAX_IMAGE_TOKENS = 1 << 14 };

static const char mmproj_word[] = "mmproj";
static const char separators[] = "-_ ";

typedef struct {
    const char *model_path;
    int text_width;
    em_family family;
    const emtri_file_options *options;
    em_mmproj **found;
} choice;

// Steps over the next word of a file's name, other than "mmproj". It is empty at the end.
static em_string next_word(const char **name) {
    em_string word;
    do {
        *name += strspn(*name, separators);
        word = (em_string){*name, strcspn(*name, separators)};
        *name += word.length;
    } while (word.length == strlen(mmproj_word) && strncasecmp(word.data, mmproj_word, word.length) == 0);
    if (!**name && em_has_extension(word.data, ".gguf"))
        word.length -= strlen(".gguf");
    return word;
}

static int common_words(const char *a_name, const char *b_name) {
    for (int count = 0;; count++) {
        const em_string a = next_word(&a_name);
        const em_string b = next_word(&b_name);
        if (a.length == 0 || a.length != b.length || strncasecmp(a.data, b.data, a.length) != 0)
            return count;
    }
}

// M3's and M3.1's have equal shapes, so the one named most like the model comes first. Then 16 bits beat 32, which
// give nothing more, and both beat a quantised file.
static int merit(void *user, const char *path) {
    const choice *self = user;
    const char *name = em_last_part(path);
    if (!strcasestr(name, mmproj_word) || !em_has_extension(name, ".gguf"))
        return -1;
    if (em_families_differ(em_family_in_name(em_string_of(name)), self->family))
        return 0;
    const int precision = strcasestr(name, "f16") ? 2 : strcasestr(name, "f32") != NULL;
    return 1 + 3 * common_words(name, em_last_part(self->model_path)) + precision;
}

// ik_llama.cpp's dialect has M3's name inside, whatever it was made from.
static em_family family_of(const em_mmproj *mmproj) {
    const em_gguf *gguf = mmproj->files.shards;
    const em_family by_file_name = em_family_in_name(em_string_of(em_last_part(gguf->file.path)));
    if (by_file_name != EM_FAMILY_UNKNOWN || !mmproj->sizes.axes_apart)
        return by_file_name;
    const em_family by_name = em_family_in_name(em_gguf_string(gguf, "general.name"));
    return by_name != EM_FAMILY_UNKNOWN ? by_name : em_family_by_picture_size(gguf);
}

static emtri_status check_family(const em_mmproj *mmproj, em_family wanted, emtri_error *error) {
    const em_family family = family_of(mmproj);
    if (!em_families_differ(family, wanted))
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: by its name or keys this vision file is for %s, and the model is %s",
                   mmproj->files.shards->file.path, em_family_name(family), em_family_name(wanted));
}

static emtri_status try_file(void *user, const char *path, emtri_error *error) {
    const choice *self = user;
    EM_TRY(em_mmproj_open(self->found, path, self->text_width, self->options, error));
    const emtri_status status = check_family(*self->found, self->family, error);
    if (status != EMTRI_OK) {
        em_mmproj_close(*self->found);
        *self->found = NULL;
    }
    return status;
}

static emtri_status check_options(const emtri_file_options *options, emtri_error *error) {
    const int least = options->image_min_tokens;
    const int most = options->image_max_tokens;
    if (EM_MIN(least, most) < 0 || EM_MAX(least, most) > MAX_IMAGE_TOKENS)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "a picture has from 1 to %d tokens", MAX_IMAGE_TOKENS);
    if (most && least > most)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "--image-min-tokens %d is more than --image-max-tokens %d", least,
                       most);
    return EMTRI_OK;
}

// The user may know better than the file's name.
static emtri_status open_named(em_mmproj **mmproj, int text_width, em_family family, const emtri_file_options *options,
                               emtri_error *error) {
    EM_TRY(em_mmproj_open(mmproj, options->mmproj_path, text_width, options, error));
    emtri_error doubt;
    if (check_family(*mmproj, family, &doubt) != EMTRI_OK)
        em_warn(&options->observer, "%s", doubt.message);
    return EMTRI_OK;
}

emtri_status em_mmproj_choose(em_mmproj **mmproj, const char *model_path, int text_width, em_family family,
                              const emtri_file_options *options, emtri_error *error) {
    *mmproj = NULL;
    EM_TRY(check_options(options, error));
    if (options->no_mmproj)
        return EMTRI_OK;
    if (options->mmproj_path)
        return open_named(mmproj, text_width, family, options, error);
    em_search search = {merit, try_file, .user = &(choice){model_path, text_width, family, options, mmproj}};
    EM_TRY(em_search_near(&search, model_path, error));
    if (search.refused_one && *mmproj)
        em_warn(&options->observer, "%s; using %s", search.refusal.message, (*mmproj)->files.shards->file.path);
    else if (search.refused_one)
        em_warn(&options->observer, "%s; going on with text only (--no-mmproj silences this)", search.refusal.message);
    return EMTRI_OK;
}
