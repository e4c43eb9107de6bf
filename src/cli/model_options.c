// The options that name a model's files, and opening them.
#include "shared_options.h"

#include "console.h"
#include "input.h"
#include "pull.h"

#include <stdlib.h>

em_model_source em_source;
static const char *template_path;
static em_input chat_template; // read once, since it may come from a pipe
static em_text_list overrides;
static emtri_file_options files;

const em_option em_file_options[] = {
    {"-m, --model", "PATH", "a GGUF file, a shard of one, or their folder (default: the demo model)", em_read_text,
     .target = &em_source.model_path},
    {"-hf, -hfr, --hf-repo", "REPO[:QUANT]", "a model on Hugging Face, which is downloaded unless the cache has it",
     em_read_text, .target = &em_source.name},
    {"-hff, --hf-file", "NAME", "its file in the repository, in place of the quant", em_read_text,
     .target = &em_source.file},
    {"-hft, --hf-token", "TOKEN", "the access token (default: HF_TOKEN, or that of `hf auth login`)", em_read_text,
     .target = &em_source.hub.token},
    {"--offline", NULL, "use only the cache (also: HF_HUB_OFFLINE=1)", em_read_flag, .target = &em_source.hub.offline},
    {"--chat-template-file", "FILE", "tell the chat format by this template, not by the model's", em_read_text,
     .target = &template_path},
    {"--override-kv", "KEY=TYPE:VALUE", "replace a metadata value; TYPE is int, float, bool or str", em_read_text_list,
     .target = &overrides},
    {0},
};

const em_option em_part_options[] = {
    {"--indexer", "FILE", "take missing indexer tensors from this GGUF", em_read_text, .target = &files.indexer_path},
    {"--dense-attention", NULL, "run without them at any length, which is a different model", em_read_flag,
     .target = &files.dense_attention},
    {"-mm, --mmproj", "FILE", "the vision file (default: one beside the model)", em_read_text,
     .target = &files.mmproj_path},
    {"--no-mmproj", NULL, "take only text", em_read_flag, .target = &files.no_mmproj},
    {"--image-min-tokens", "N", "enlarge a picture to this many tokens (default: 4)", em_read_int,
     &files.image_min_tokens, 1, 16384},
    {"--image-max-tokens", "N", "shrink it to this many (default: 576)", em_read_int, &files.image_max_tokens, 1,
     16384},
    {0},
};

void em_introduce_model(const emtri_model *model) {
    emtri_error error;
    if (!em_source.model_path && !em_source.name)
        em_note("this is the demo model, a toy; name a real one with -m or -hf");
    if (emtri_check_context(model, NULL, emtri_model_describe(model)->trained_context, &error) != EMTRI_OK)
        em_note("warning: %s", error.message);
}

// What opening the model or its vocabulary needs. Free `demo_path` after a failure too.
typedef struct {
    const char *path;
    char *demo_path;
    emtri_file_options options;
} opening;

static int gather_options(opening *open) {
    *open = (opening){.path = em_source.model_path, .options = files};
    em_choose_draft_file(&open->options);
    open->options.overrides = overrides.items;
    open->options.override_count = overrides.count;
    if (template_path && !chat_template.data)
        EM_PROCEED(em_read_text_input(&chat_template, template_path));
    open->options.chat_template = chat_template.data;
    open->options.observer = em_console_observer();
    return EXIT_SUCCESS;
}

#if HAS_HUB
// Where headers suffice, it opens what is asked for and leaves the path NULL.
static int find_on_hub(opening *open, emtri_model **model, emtri_vocabulary **vocabulary) {
    if (em_source.headers_suffice)
        return em_preview_source(&open->options, model, vocabulary);
    const emtri_pull_info *fetched;
    EM_PROCEED(em_fetch_source(&open->options, &fetched));
    open->path = fetched->model_path;
    if (fetched->mmproj_path)
        open->options.mmproj_path = fetched->mmproj_path;
    return EXIT_SUCCESS;
}
#else
static int find_on_hub(opening *open, emtri_model **model, emtri_vocabulary **vocabulary) {
    (void)open, (void)model, (void)vocabulary;
    return EM_FAILURE("this build cannot download, because CMake did not find libcurl and libcrypto; use -m");
}
#endif

static int prepare_opening(opening *open, emtri_model **model, emtri_vocabulary **vocabulary) {
    EM_PROCEED(gather_options(open));
    if (em_source.model_path && em_source.name)
        return EM_USAGE_ERROR("name the model with -m or with -hf, not both");
    if (em_source.file && !em_source.name)
        return EM_USAGE_ERROR("--hf-file needs the repository, with -hf");
    if (em_source.name)
        return find_on_hub(open, model, vocabulary);
    if (em_source.model_path)
        return EXIT_SUCCESS;
    emtri_error error;
    EM_PROCEED(em_report(emtri_demo_model_path(&open->demo_path, &error), &error));
    open->path = open->demo_path;
    return EXIT_SUCCESS;
}

int em_with_file_options(int (*use)(const emtri_file_options *options)) {
    opening open;
    EM_PROCEED(gather_options(&open));
    return use(&open.options);
}

int em_open_model(emtri_model **model) {
    opening open;
    emtri_error error;
    int status = prepare_opening(&open, model, NULL);
    if (status == EXIT_SUCCESS && open.path)
        status = em_report(emtri_model_open(model, open.path, &open.options, &error), &error);
    emtri_free(open.demo_path);
    return status;
}

int em_open_text_model(emtri_model **model) {
    files.no_mmproj = true;
    files.mmproj_path = NULL;
    return em_open_model(model);
}

int em_open_second_model(emtri_model **model, const char *path) {
    emtri_error error;
    emtri_file_options options = files;
    em_choose_draft_file(&options);
    return em_report(emtri_model_open(model, path, &options, &error), &error);
}

#if HAS_TEXT
int em_open_vocabulary(emtri_vocabulary **vocabulary) {
    opening open;
    emtri_error error;
    int status = prepare_opening(&open, NULL, vocabulary);
    if (status == EXIT_SUCCESS && open.path)
        status = em_report(emtri_vocabulary_open(vocabulary, open.path, &open.options, &error), &error);
    emtri_free(open.demo_path);
    return status;
}
#endif
