// A folder of GGUF files, from their headers through binding and planning to the first tokens and a copy.
#include "base/digest.h"
#include "emtri/convert.h"
#include "emtri/plan.h"
#include "fuzz.h"
#include "model/draft_file.h"
#include "model/model.h"
#include "support/file_bundle.h"

#include <stdlib.h>

enum { DATA_BYTES = 1 << 20, MOST_RUN_BYTES = 4 << 20, TOKENS = 20, SEEN_SLOTS = 1 << 16, COPIED_ONE_IN = 8 };

static const char *const names[] = {
    "model.gguf", "model-00001-of-00002.gguf", "model-00002-of-00002.gguf", "indexer.gguf", "mmproj.gguf",
    "dspark.gguf"};

// The sanitizer sees a read past the end of the heap, and none past that of a mapping.
static void parse_on_heap(em_string header) {
    char *copy = malloc(header.length);
    memcpy(copy, header.data, header.length);
    emtri_error error = {0};
    em_gguf gguf;
    if (fuzz_accepted(em_gguf_parse(&gguf, "input", (em_string){copy, header.length}, header.length, &error), &error)) {
        for (const em_gguf_value *value = gguf.values; value < gguf.values + gguf.value_count; value++) {
            double last;
            const bool has_numbers = value->count > 0 && value->type != EM_GGUF_STRING;
            REQUIRE(em_gguf_number(value, value->count - 1, &last) == has_numbers);
        }
    }
    em_gguf_close(&gguf);
    free(copy);
}

// Gives a hash of their shapes and types.
static uint64_t check_tensors(const em_tensor *tensors, int count) {
    uint64_t hash = 0;
    for (const em_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        const uint64_t row_bytes = em_row_bytes(tensor->type, tensor->columns);
        REQUIRE(tensor->bytes > 0 && tensor->bytes == row_bytes * tensor->rows * tensor->stack);
        REQUIRE(tensor->offset <= tensor->file->bytes && tensor->bytes <= tensor->file->bytes - tensor->offset);
        hash ^= tensor->bytes << 8 | tensor->type->id;
        hash = em_random_next(&hash);
    }
    return hash;
}

// Most inputs differ in nothing that an engine sees, and one takes a hundred times as long as the rest.
static bool is_new(uint64_t hash) {
    static uint64_t seen[SEEN_SLOTS];
    const bool was_seen = seen[hash % SEEN_SLOTS] == hash;
    seen[hash % SEEN_SLOTS] = hash;
    return !was_seen;
}

static uint64_t hash_of(const void *data, size_t bytes) {
    return em_secure_digest(data, bytes).low;
}

static uint64_t check_model(const emtri_model *model) {
    const emtri_model_info *info = &model->info;
    REQUIRE(info->context_limit >= 1 && info->context_limit <= info->trained_context);
    REQUIRE(info->missing_indexers == 0 || info->context_limit <= info->block_tokens * info->chosen_blocks);
    REQUIRE(info->weight_bytes_per_token < info->weight_bytes);
    uint64_t hash = check_tensors(model->tensors, model->tensor_count) ^ hash_of(&model->sizes, sizeof model->sizes);
    const em_mmproj *mmproj = model->mmproj;
    if (mmproj)
        hash ^= check_tensors(mmproj->tensors, mmproj->tensor_count) ^ hash_of(&mmproj->sizes, sizeof mmproj->sizes);
    const em_draft_file *draft = model->draft;
    if (draft)
        hash ^= check_tensors(draft->tensors, draft->tensor_count) ^ hash_of(&draft->sizes, sizeof draft->sizes);
    return hash;
}

static void check_plans(const emtri_model *model) {
    emtri_hardware host = {.ram_bytes = 1ULL << 34,
                           .cores = 4,
                           .ram_bytes_per_second = 5e10,
                           .link_bytes_per_second = 2e10,
                           .disk_bytes_per_second = 3e9};
    host.gpus[0] = (emtri_gpu){.free_bytes = 1ULL << 32, .bytes_per_second = 5e11};
    for (host.gpu_count = 0; host.gpu_count <= 1; host.gpu_count++) {
        emtri_error error = {0};
        emtri_plan plan;
        if (!fuzz_accepted(emtri_plan_create(&plan, model, NULL, &host, &error), &error))
            continue;
        REQUIRE(plan.context >= 1 && plan.context <= model->info.context_limit);
        for (int i = 0; i < plan.part_count; i++)
            REQUIRE(plan.parts[i].total_bytes <= plan.parts[i].free_bytes);
    }
}

static bool count_down(void *left, float *logits, int32_t *token) { // NOLINT(readability-non-const-parameter)
    (void)logits;
    *token = --*(int *)left;
    return *token > 0;
}

static void generate(emtri_engine *engine) {
    static const int32_t tokens[TOKENS];
    emtri_error error = {0};
    emtri_sequence *sequence;
    const float *logits;
    const emtri_generator generator = {count_down, .user = &(int){6}};
    REQUIRE(emtri_sequence_create(&sequence, engine, &error) == EMTRI_OK);
    if (fuzz_accepted(emtri_sequence_sync(sequence, tokens, TOKENS, &logits, NULL, &error), &error)) {
        REQUIRE(emtri_sequence_length(sequence) == TOKENS);
        fuzz_accepted(emtri_sequence_generate(sequence, 0, &generator, NULL, &error), &error);
    }
    emtri_sequence_free(sequence);
}

static void run_model(const emtri_model *model, uint64_t choice) {
    const emtri_engine_options options = {
        .threads = 1,
        .context = EM_MIN(2 * TOKENS, model->info.context_limit),
        .step_rows = TOKENS - 2,
        .key_cache = choice % 3,
        .value_cache = choice / 3 % 3,
        .load_mode = EMTRI_LOAD_READ,
    };
    emtri_error error = {0};
    emtri_engine *engine = NULL;
    if (fuzz_accepted(emtri_engine_create(&engine, model, &options, &error), &error))
        generate(engine);
    emtri_engine_free(engine);
}

// A copy is the same model, whatever else its source holds.
static void copy_model(const emtri_model *model, const char *indexer_path) {
    const em_path output = bundle_path("copy");
    const emtri_convert_options options = {.indexer_path = indexer_path, .threads = 1};
    emtri_error error = {0};
    if (!fuzz_accepted(emtri_convert(bundle_path("").text, output.text, &options, NULL, &error), &error))
        return;
    emtri_model *copy;
    REQUIRE(emtri_model_open(&copy, output.text, NULL, NULL) == EMTRI_OK);
    REQUIRE(copy->info.weight_bytes == model->info.weight_bytes &&
            copy->info.context_limit == model->info.context_limit);
    emtri_model_close(copy);
    REQUIRE(bundle_store("copy", (em_string){0}, 0));
}

static void try_folder(const emtri_file_options *options, bool copies) {
    emtri_error error = {0};
    emtri_model *model;
    if (!fuzz_accepted(emtri_model_open(&model, bundle_path("").text, options, &error), &error))
        return;
    const uint64_t hash = check_model(model);
    const bool is_small = model->info.weight_bytes <= MOST_RUN_BYTES;
    if (is_new(hash)) {
        check_plans(model);
        if (is_small)
            run_model(model, hash);
    }
    if (is_small && copies)
        copy_model(model, options->indexer_path);
    emtri_model_close(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const em_string bundle = {(const char *)data, size};
    for (size_t i = 0; i < EM_COUNT(names); i++) {
        const em_string header = bundle_file(bundle, names[i]);
        REQUIRE(bundle_store(names[i], header, DATA_BYTES));
        if (header.data)
            parse_on_heap(header);
    }
    const em_path side = bundle_path("indexer.gguf");
    const em_string line = bundle_file(bundle, "override");
    char *override = line.data ? strndup(line.data, line.length) : NULL;
    const emtri_file_options options = {
        .indexer_path = em_exists(side.text) ? side.text : NULL,
        .overrides = (const char *[]){override},
        .override_count = override != NULL,
        .image_max_tokens = 4,
    };
    try_folder(&options, !override && hash_of(data, size) % COPIED_ONE_IN == 0);
    free(override);
    return 0;
}
