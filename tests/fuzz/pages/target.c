// A cache folder of made-up files, through its survey and a restore: each page or turn is a miss or exactly right.
//
// The input is a byte for the cap, and then for each file a byte of flags, one for its size, and its contents.
#include "base/private_file.h"
#include "base/util.h"
#include "chat/turn_folder.h"
#include "engine/serving/page_folder.h"
#include "engine/serving/shelf.h"
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SEAL = 1,  // its checksum is repaired
    NAME = 2,  // it gets the name that its contents call for, and not that of the file before it
    CHAIN = 4, // it follows the file before it
    TURN = 8,
};
enum { MAX_FILES = 6, MAX_FILE_BYTES = 256, BLOCK_TOKENS = 3, VOCABULARY = 1000, CAP_STEP = 64 };
// The sizes that docs/cache.md gives for this format.
enum { TEXT_BYTES = 100, SEEN_BYTES = 152, MARKS_OFFSET = 80, EMPTY_TURN_BYTES = 64 };

typedef struct {
    _Alignas(uint64_t) uint8_t data[MAX_FILE_BYTES]; // zeros after `bytes`
    size_t bytes;
    em_digest name;
} made_file;

static const em_page_format format = {.identity = {1, 2}, .block_tokens = BLOCK_TOKENS, .plane_bytes = 8};
static char folder[PATH_MAX];
static const em_shelf page_shelf = {.folder = folder, .suffix = EM_PAGE_FILE_SUFFIX};
static const em_shelf turn_shelf = {.folder = folder, .suffix = EM_TURN_FILE_SUFFIX};
static em_turn_folder *turns;

static void tear_down(void) {
    em_turn_folder_close(turns);
    rmdir(folder);
}

static void set_up(void) {
    snprintf(folder, sizeof folder, "%s/emtri-pages-XXXXXX", em_is_folder("/dev/shm") ? "/dev/shm" : P_tmpdir);
    REQUIRE(mkdtemp(folder) && em_turn_folder_open(&turns, folder, 1 << 20, VOCABULARY, NULL) == EMTRI_OK);
    atexit(tear_down);
}

// ---- What the files say, by the documented format ----

static bool same(em_digest a, em_digest b) {
    return em_digest_compare(a, b) == 0;
}

// For a file that is long enough to have one.
static em_digest checksum_of(const made_file *file) {
    return em_digest_of(file->data, file->bytes - sizeof(em_digest));
}

static bool is_sealed(const made_file *file) {
    const em_digest checksum = checksum_of(file);
    return memcmp(file->data + file->bytes - sizeof checksum, &checksum, sizeof checksum) == 0;
}

// Any file has one, whether or not it is a page.
static em_page_key key_of(const made_file *file) {
    const em_page_file *page = (const em_page_file *)file->data;
    return (em_page_key){.before = page->before,
                         .tokens = page->tokens,
                         .runs = (const em_digest *)(file->data + MARKS_OFFSET),
                         .count = (int)EM_MAX(EM_MIN(page->count, BLOCK_TOKENS), 1)};
}

static bool is_good_page(const made_file *file) {
    const em_page_file *page = (const em_page_file *)file->data;
    const em_page_key key = key_of(file);
    const bool seen = em_page_has_seen(&key);
    return file->bytes == (seen ? SEEN_BYTES : TEXT_BYTES) && memcmp(page->magic, "EMTRIPGE", 8) == 0 &&
           page->version == (seen ? 2 : 1) && page->block_tokens == BLOCK_TOKENS && (int)page->count == key.count &&
           page->plane_bytes == format.plane_bytes && same(page->identity, format.identity) && is_sealed(file) &&
           same(file->name, em_page_digest(&key));
}

static bool is_good_turn(const made_file *file) {
    const em_turn_record *turn = (const em_turn_record *)file->data;
    bool good = file->bytes == EMPTY_TURN_BYTES + 4 * (uint64_t)turn->count &&
                memcmp(turn->magic, "EMTRITRN", 8) == 0 && turn->version == 1 && turn->count > 0 && is_sealed(file) &&
                same(file->name, turn->key.meaning);
    for (uint32_t i = 0; good && i < turn->count; i++)
        good = turn->tokens[i] >= 0 && turn->tokens[i] < VOCABULARY;
    return good;
}

// ---- The checks ----

static void store(const em_shelf *shelf, const made_file *file) {
    const em_shelf_path path = em_shelf_path_of(shelf, file->name);
    REQUIRE(em_private_write(folder, path.text, file->data, file->bytes, NULL) == EMTRI_OK);
}

// True if it was there.
static bool discard(const em_shelf *shelf, const made_file *file) {
    const em_shelf_path path = em_shelf_path_of(shelf, file->name);
    return unlink(path.text) == 0;
}

static void check_turn(const made_file *file) {
    store(&turn_shelf, file);
    em_turn_record *read = em_turn_folder_read(turns, (em_turn_key){.meaning = file->name}, EM_FIRST_TURN);
    REQUIRE((read != NULL) == is_good_turn(file));
    REQUIRE(!read || memcmp(read, file->data, file->bytes) == 0);
    free(read);
    discard(&turn_shelf, file);
}

static bool restores(em_page_folder *pages, const em_page_key *key, const made_file *files, int count) {
    em_page_file *read = malloc(SEEN_BYTES);
    REQUIRE(read);
    const bool hit = em_page_folder_read(pages, key, read);
    bool right = false;
    for (const made_file *file = files; hit && file < files + count; file++) {
        const em_page_key stored = key_of(file);
        right |= is_good_page(file) && em_page_common(&stored, key) == key->count &&
                 memcmp(read, file->data, file->bytes) == 0;
    }
    REQUIRE(hit == right);
    free(read);
    return hit;
}

// Whether all are good pages, and fit under the cap.
static bool is_tidy(const made_file *files, int count, uint64_t cap_bytes) {
    bool tidy = (uint64_t)count * SEEN_BYTES <= cap_bytes;
    for (int i = 0; i < count; i++)
        tidy &= is_good_page(&files[i]);
    return tidy;
}

static void check_pages(const made_file *files, int count, uint64_t cap_bytes) {
    for (int i = 0; i < count; i++)
        store(&page_shelf, &files[i]);
    em_page_folder *pages;
    REQUIRE(em_page_folder_open(&pages, folder, cap_bytes, &format, NULL) == EMTRI_OK);
    const bool tidy = is_tidy(files, count, cap_bytes);
    for (int i = 0; i < count; i++)
        for (em_page_key key = key_of(&files[i]); key.count > 0; key.count--)
            REQUIRE(restores(pages, &key, files, count) || !tidy);
    em_page_folder_close(pages);

    // Of files with one name, the last was kept.
    uint64_t kept_bytes = 0;
    for (int i = count - 1; i >= 0; i--)
        kept_bytes += discard(&page_shelf, &files[i]) ? files[i].bytes : 0;
    REQUIRE(kept_bytes <= cap_bytes);
}

static void repair(made_file *file, int flags, em_digest last_name) {
    if (flags & CHAIN && file->bytes >= sizeof(em_page_file))
        ((em_page_file *)file->data)->before = last_name;
    if (flags & SEAL && file->bytes >= sizeof(em_digest)) {
        const em_digest checksum = checksum_of(file);
        memcpy(file->data + file->bytes - sizeof checksum, &checksum, sizeof checksum);
    }
    const em_page_key key = key_of(file);
    const em_digest own_name = flags & TURN ? ((em_turn_record *)file->data)->key.meaning : em_page_digest(&key);
    file->name = flags & NAME ? own_name : last_name;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!turns)
        set_up();
    made_file files[MAX_FILES];
    int count = 0;
    for (size_t at = 1; at + 2 <= size && count < MAX_FILES;) {
        const int flags = data[at];
        made_file *file = &files[count];
        *file = (made_file){.bytes = EM_MIN(data[at + 1], size - at - 2)};
        memcpy(file->data, data + at + 2, file->bytes);
        at += 2 + file->bytes;
        repair(file, flags, count > 0 ? files[count - 1].name : format.identity);
        if (flags & TURN)
            check_turn(file);
        else
            count++;
    }
    if (count > 0)
        check_pages(files, count, TEXT_BYTES + data[0] * CAP_STEP);
    return 0;
}
