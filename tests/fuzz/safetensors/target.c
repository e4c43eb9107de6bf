// A checkpoint's folder, as a draft and through the converter, whose output must then open.
#include "convert/safetensors.h"
#include "emtri/convert.h"
#include "fuzz.h"
#include "model/draft_file.h"
#include "support/file_bundle.h"
#include "support/random_model.h"

#include <stdlib.h>

enum { DATA_BYTES = 1 << 18 };

static const char *const shard_names[] = {"model.safetensors", "model-0.safetensors", "model-1.safetensors"};
static const char *const text_names[] = {
    "config.json",           "generation_config.json", "preprocessor_config.json",     "tokenizer.json",
    "tokenizer_config.json", "chat_template.jinja",    "model.safetensors.index.json",
};

static void check_header(em_string start) {
    emtri_error error = {0};
    em_safetensors header;
    if (fuzz_accepted(em_safetensors_parse(&header, start, "input", &error), &error)) {
        for (const em_safetensor *tensor = header.tensors; tensor < header.tensors + header.count; tensor++) {
            REQUIRE(tensor->offset <= header.file_bytes && tensor->bytes <= header.file_bytes - tensor->offset);
            REQUIRE(tensor->dtype == EM_DTYPE_OTHER || tensor->elements <= tensor->bytes);
            REQUIRE(em_safetensors_find(&header, tensor->name) == tensor);
        }
    }
    em_safetensors_free(&header);
}

// The JSON gets its length before it, and a first float that is 1, since a global scale of 0 is refused.
static void store_shard(const char *name, em_string json) {
    if (!json.data) {
        REQUIRE(bundle_store(name, json, 0));
        return;
    }
    const uint64_t length = json.length;
    const size_t bytes = sizeof length + length + sizeof(float);
    char *start = malloc(bytes);
    memcpy(start, &length, sizeof length);
    memcpy(start + sizeof length, json.data, length);
    memcpy(start + sizeof length + length, &(float){1}, sizeof(float));
    check_header((em_string){start, bytes});
    REQUIRE(bundle_store(name, (em_string){start, bytes}, DATA_BYTES));
    free(start);
}

static void try_draft(void) {
    static emtri_model *model;
    if (!model)
        model = random_model_open(0);
    emtri_error error = {0};
    em_draft_file *draft;
    if (fuzz_accepted(em_draft_file_open(&draft, bundle_path("").text, model, &error), &error))
        REQUIRE(draft->tensor_count > 0 && draft->tensors->maker);
    em_draft_file_close(draft);
}

static void check_model(const char *path) {
    emtri_model *model;
    REQUIRE(emtri_model_open(&model, path, NULL, NULL) == EMTRI_OK);
    emtri_model_close(model);
}

static void try_converting(bool is_tower, const char *type) {
    const em_path output = bundle_path("output.gguf");
    const emtri_convert_options options = {.type = type, .mmproj_path = is_tower ? output.text : NULL, .threads = 1};
    emtri_error error = {0};
    const emtri_status status =
        emtri_convert(bundle_path("").text, is_tower ? NULL : output.text, &options, NULL, &error);
    REQUIRE(fuzz_accepted(status, &error) == em_exists(output.text));
    if (status == EMTRI_OK && !is_tower)
        check_model(output.text);
    REQUIRE(bundle_store("output.gguf", (em_string){0}, 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const types[] = {NULL, "Q8_0", "MXFP4"};
    const em_string bundle = {(const char *)data, size};
    for (size_t i = 0; i < EM_COUNT(shard_names); i++)
        store_shard(shard_names[i], bundle_file(bundle, shard_names[i]));
    for (size_t i = 0; i < EM_COUNT(text_names); i++)
        REQUIRE(bundle_store(text_names[i], bundle_file(bundle, text_names[i]), 0));
    if (bundle_file(bundle, "chat_template.jinja").data)
        try_converting(!bundle_file(bundle, "tokenizer.json").data, types[size % EM_COUNT(types)]);
    else
        try_draft();
    return 0;
}
