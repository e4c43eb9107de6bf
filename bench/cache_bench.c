// What the scheduler and the prompt cache cost, with the model's own time taken out. Pages of the real size go to the
// disk of FOLDER, and the thin model's many small ones to /dev/shm.
#include "base/file.h"
#include "engine/serving/runner.h"
#include "engine/serving/shelf.h"
#include "support/cache_folder.h"
#include "support/check.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CONTEXT = 1 << 20, STREAMS = 16, REPEATS = 5, REAL_PAGE_BYTES = 17 << 20, REAL_PAGES = 16 };

static emtri_model *model;
static emtri_vocabulary *vocabulary;
static char folder[PATH_MAX];
static em_shelf shelf = {.folder = folder, .suffix = EM_PAGE_FILE_SUFFIX};
static int32_t tokens[CONTEXT];
static emtri_error error;

static void print_row(const char *what, int size, const char *of, double value, const char *unit) {
    printf("| %s | %d %s | %.4g %s |\n", what, size, of, value, unit);
    fflush(stdout);
}

static emtri_service_options options_for(const char *cache_dir, int streams) {
    return (emtri_service_options){.engine = {.threads = 1, .context = CONTEXT, .sequences = streams},
                                   .cache_dir = cache_dir};
}

static void make_folder(const char *parent) {
    snprintf(folder, sizeof folder, "%s/emtri-cache-XXXXXX", parent);
    assert_non_null(mkdtemp(folder));
}

static void empty_folder(void) {
    char **paths;
    int count;
    assert_ok(em_list_folder(folder, EM_PAGE_FILE_SUFFIX, &paths, &count, &error));
    for (int i = 0; i < count; i++) {
        unlink(paths[i]);
        free(paths[i]);
    }
    free(paths);
}

// Evaluating a long prompt takes minutes, so its pages are made up. Unless `sealed`, their planes are holes.
static void make_up_pages(const em_page_format *format, int count, bool sealed) {
    const size_t bytes = em_page_file_bytes(format, EM_TEXT_PAGE_VERSION);
    em_page_file *file = calloc(1, bytes);
    assert_non_null(file);
    em_page_key key = {.before = format->identity, .count = format->block_tokens};
    for (int block = 0; block < count; block++) {
        key.tokens = tokens + (size_t)block * key.count % CONTEXT;
        em_page_file_begin(format, file, &key, block);
        if (sealed)
            em_page_file_seal(format, file);
        key.before = em_page_digest(&key);
        const em_shelf_path path = em_shelf_path_of(&shelf, key.before);
        put_file(path.text, file, sealed ? bytes : em_page_file_head_bytes(format, EM_TEXT_PAGE_VERSION));
        assert_int_equal(truncate(path.text, (off_t)bytes), 0);
    }
    free(file);
}

static em_page_format format_of_model(void) {
    const emtri_service_options options = options_for(folder, 1);
    em_runner runner;
    em_bell bell = EM_BELL_INITIALIZER;
    assert_ok(em_runner_create(&runner, model, &options, &bell, &error));
    const em_page_format format = {em_disk_identity(runner.cache.disk), model->sizes.block_tokens,
                                   runner.engine->devices.page_bytes};
    em_runner_free(&runner);
    return format;
}

// ---- Whole requests ----

static double model_seconds(emtri_service_stats stats) {
    return stats.prompt_seconds + stats.generation_seconds;
}

// For one token after a prompt that is all cached.
static double request_seconds(emtri_service *service, int count) {
    const emtri_reply_options options = {.max_tokens = 1};
    const double start = emtri_seconds() - model_seconds(emtri_service_read_stats(service, NULL, 0));
    emtri_stream *stream;
    const emtri_event *event;
    assert_ok(emtri_service_complete(service, tokens, count, &options, &stream, &error));
    do
        assert_ok(emtri_stream_next(stream, INFINITY, &event, &error));
    while (event->kind != EMTRI_EVENT_DONE);
    const double seconds = emtri_seconds() - model_seconds(emtri_service_read_stats(service, NULL, 0)) - start;
    assert_int_equal(event->summary->reused_tokens, count - 1);
    emtri_stream_close(stream);
    return seconds;
}

static void time_requests(void) {
    static const int counts[] = {1000, 100000, 500000, 1000000};
    const emtri_service_options options = options_for(folder, 1);
    emtri_service *service;
    assert_ok(emtri_service_create(&service, model, vocabulary, &options, &error));
    for (size_t i = 0; i < EM_COUNT(counts); i++) {
        const double first = request_seconds(service, counts[i]);
        if (i > 0)
            print_row("Restoring the thin model's pages", counts[i] - counts[i - 1], "tokens", first * 1e3, "ms");
        double least = INFINITY;
        for (int repeat = 0; repeat < REPEATS; repeat++)
            least = fmin(least, request_seconds(service, counts[i]));
        print_row("A request that is cached in RAM", counts[i], "tokens", least * 1e3, "ms");
    }
    emtri_service_free(service);
}

// ---- Inside the scheduler's thread ----

// NOLINTNEXTLINE(readability-non-const-parameter): the scheduler gives the signature
static bool give_token(void *user, float *logits, int32_t *token) {
    (void)logits;
    *token = (int32_t)(em_random_next(user) % model->sizes.vocabulary);
    return true;
}

// Takes what the cache has of the first `count` tokens from `first` on, and says that the rest have been evaluated.
static void pass_through_cache(em_cache *cache, int first, int count) {
    static int32_t pages[CONTEXT];
    em_path path = {.tokens = tokens + first, .count = count, .table.pages = pages};
    assert_int_equal(em_cache_look_up(cache, &path, &error), EM_ROOM_MADE);
    assert_int_equal(em_cache_reserve(cache, &path, count, &error), EM_ROOM_MADE);
    em_cache_commit(cache, &path, count);
    em_cache_release(cache, &path);
}

// The rounds of the scheduler's thread, each with a token of every stream.
static double token_seconds(em_runner *runner, int streams, int depth) {
    enum { WARM_ROUNDS = 4 };
    const int rounds = depth > 0 ? 256 / streams : 1024 / streams;
    uint64_t random = 1;
    const em_model_prompt prompt = {.tokens = tokens, .count = depth + 1};
    const em_job_callbacks callbacks = {.next_token = give_token, .user = &random};
    em_job *jobs[STREAMS];
    for (int i = 0; i < streams; i++) {
        assert_ok(em_job_create(&jobs[i], runner->engine, (em_digest){0}, &prompt, &callbacks, &error));
        em_job_queue_append(&runner->waiting, jobs[i]);
    }
    double start = 0;
    int64_t tokens_before = 0;
    for (int round = -WARM_ROUNDS; round < rounds; round++) {
        if (round == 0) {
            start = emtri_seconds() - model_seconds(runner->stats);
            tokens_before = runner->stats.generated_tokens;
        }
        em_runner_arrange(runner);
        em_runner_step(runner);
        em_runner_advance_span(runner);
    }
    const double seconds = emtri_seconds() - model_seconds(runner->stats) - start;
    for (int i = 0; i < streams; i++)
        atomic_store(&jobs[i]->cancelled, true);
    em_runner_arrange(runner);
    for (em_job *job; (job = em_job_queue_take(&runner->finished));)
        em_job_free(job);
    return seconds / (double)(runner->stats.generated_tokens - tokens_before);
}

static void time_tokens(void) {
    enum { DEPTH = 500000 };
    const emtri_service_options options = options_for(NULL, STREAMS);
    em_runner runner;
    em_bell bell = EM_BELL_INITIALIZER;
    assert_ok(em_runner_create(&runner, model, &options, &bell, &error));
    pass_through_cache(&runner.cache, 0, DEPTH);
    for (int streams = 1; streams <= STREAMS; streams *= STREAMS) {
        const char *what = streams == 1 ? "Scheduling a token of 1 stream" : "Scheduling a token of 16 streams";
        for (int depth = 0; depth <= DEPTH; depth += DEPTH)
            print_row(what, depth, "deep", token_seconds(&runner, streams, depth) * 1e3, "ms");
    }
    em_runner_free(&runner);
}

static double prompt_seconds(em_cache *cache, int first_prompt, int prompts, int count) {
    const double start = emtri_seconds();
    for (int i = 0; i < prompts; i++)
        pass_through_cache(cache, first_prompt + i, count);
    return (emtri_seconds() - start) / prompts;
}

static void time_prefixes(const em_page_format *format, int prefixes) {
    enum { PAGES = 4 };
    const int count = PAGES * format->block_tokens;
    emtri_service_options options = options_for(NULL, 1);
    options.cache_ram_bytes = (int64_t)format->plane_bytes * PAGES * prefixes;
    em_runner runner;
    em_bell bell = EM_BELL_INITIALIZER;
    assert_ok(em_runner_create(&runner, model, &options, &bell, &error));
    prompt_seconds(&runner.cache, 0, prefixes, count);
    print_row("Finding a prompt of 4 pages among", prefixes, "others",
              prompt_seconds(&runner.cache, 0, prefixes, count) * 1e3, "ms");
    print_row("Evicting one for a new one among", prefixes, "others",
              prompt_seconds(&runner.cache, prefixes, prefixes, count) * 1e3, "ms");
    em_runner_free(&runner);
}

// ---- The folder ----

static void print_rate(const char *what, double start) {
    print_row(what, REAL_PAGES, "pages of 17 MiB",
              (double)REAL_PAGES * REAL_PAGE_BYTES / (emtri_seconds() - start) / 1e9, "GB/s");
}

static em_page_key lone_page(const em_page_format *format, int number) {
    return (em_page_key){.before = format->identity, .tokens = tokens + number, .count = format->block_tokens};
}

// Leaves the pages on the disk alone, so that reading them goes there.
static void drop_from_page_cache(const em_page_format *format) {
    for (int i = 0; i < REAL_PAGES; i++) {
        const em_page_key key = lone_page(format, i);
        const em_shelf_path path = em_shelf_path_of(&shelf, em_page_digest(&key));
        const int descriptor = open(path.text, O_RDONLY);
        assert_true(descriptor >= 0 && fsync(descriptor) == 0);
        posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
        close(descriptor);
    }
}

static void time_plain_files(const em_page_format *format, void *buffer, bool write) {
    const double start = emtri_seconds();
    for (int i = 0; i < REAL_PAGES; i++) {
        const em_page_key key = lone_page(format, i);
        const em_shelf_path path = em_shelf_path_of(&shelf, em_page_digest(&key));
        FILE *file = fopen(path.text, write ? "wb" : "rb");
        assert_non_null(file);
        assert_int_equal(write ? fwrite(buffer, REAL_PAGE_BYTES, 1, file) : fread(buffer, REAL_PAGE_BYTES, 1, file), 1);
        fclose(file);
    }
    print_rate(write ? "Plain writes to the page cache" : "Plain reads from the disk", start);
}

// On one thread. A service saves on one and restores on four.
static void time_real_pages(void) {
    const em_page_format format = {.block_tokens = 128, .plane_bytes = REAL_PAGE_BYTES};
    const size_t bytes = em_page_file_bytes(&format, EM_SEEN_PAGE_VERSION);
    em_page_file *file = malloc(bytes);
    assert_non_null(file);
    memset(file, 1, bytes);
    time_plain_files(&format, file, true);
    empty_folder();
    em_page_folder *pages;
    assert_ok(em_page_folder_open(&pages, folder, (uint64_t)32 << 30, &format, &error));
    double start = emtri_seconds();
    for (int i = 0; i < REAL_PAGES; i++) {
        const em_page_key key = lone_page(&format, i);
        bool written;
        em_page_file_begin(&format, file, &key, 0);
        em_page_file_seal(&format, file);
        assert_ok(em_page_folder_write(pages, file, &written, &error));
    }
    print_rate("Saving", start);
    drop_from_page_cache(&format);
    time_plain_files(&format, file, false);
    drop_from_page_cache(&format);
    start = emtri_seconds();
    for (int i = 0; i < REAL_PAGES; i++) {
        const em_page_key key = lone_page(&format, i);
        assert_true(em_page_folder_read(pages, &key, file));
    }
    print_rate("Restoring from the disk", start);
    em_page_folder_close(pages);
    free(file);
    empty_folder();
}

static void time_start(const em_page_format *format, int pages) {
    make_up_pages(format, pages, false);
    const emtri_service_options options = options_for(folder, 1);
    emtri_service *service;
    const double start = emtri_seconds();
    assert_ok(emtri_service_create(&service, model, vocabulary, &options, &error));
    print_row("Starting on a folder in RAM", pages, "pages", (emtri_seconds() - start) * 1e3, "ms");
    assert_int_equal(emtri_service_read_stats(service, NULL, 0).disk_tokens, (int64_t)pages * format->block_tokens);
    emtri_service_free(service);
    empty_folder();
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 3) {
        fprintf(stderr, "usage: cache_bench WORKLOADS [FOLDER]\n");
        return 2;
    }
    // Outside a test, a failed check says why only with this.
    setenv("CMOCKA_TEST_ABORT", "1", true);
    const test_path path = path_in(argv[1], "thin.gguf");
    assert_ok(emtri_model_open(&model, path.text, NULL, &error));
    assert_ok(emtri_vocabulary_open(&vocabulary, path.text, NULL, &error));
    make_folder("/dev/shm");
    uint64_t random = 0;
    for (int i = 0; i < CONTEXT; i++)
        tokens[i] = (int32_t)(em_random_next(&random) % model->sizes.vocabulary);

    puts("| The cache and the scheduler | Size | Cost |\n|---|---|---|");
    const em_page_format format = format_of_model();
    make_up_pages(&format, CONTEXT / format.block_tokens, true);
    time_requests();
    empty_folder();
    time_tokens();
    time_prefixes(&format, 2000);
    time_prefixes(&format, 20000);
    time_start(&format, 10000);
    time_start(&format, 100000);
    assert_int_equal(rmdir(folder), 0);
    make_folder(argc == 3 ? argv[2] : ".");
    time_real_pages();
    emtri_vocabulary_close(vocabulary);
    emtri_model_close(model);
    return rmdir(folder) != 0;
}
