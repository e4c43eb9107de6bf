#include "support/cache_folder.h"

#include "base/file.h"
#include "engine/serving/page_file.h"
#include "support/check.h"

#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>

int cache_folder_set_up(void **state) {
    char parent[] = EMTRI_TEST_BUILD_DIR "/cache-XXXXXX";
    return mkdtemp(parent) && asprintf((char **)state, "%s/pages", parent) >= 0 ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

int cache_folder_tear_down(void **state) {
    enum { OPEN_FOLDERS = 8 };
    const int failure = nftw(dirname(*state), remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return failure;
}

test_path path_in(const char *folder, const char *name) {
    test_path path;
    assert_true(snprintf(path.text, sizeof path.text, "%s/%s", folder, name) < PATH_MAX);
    return path;
}

void put_file(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    fclose(file);
}

// Counts the files, or with `found` the pages of one block, and notes the last of those.
static int search(const char *folder, const char *suffix, int block, test_path *found) {
    emtri_error error;
    char **paths;
    int count;
    assert_ok(em_list_folder(folder, suffix, &paths, &count, &error));
    int matches = 0;
    for (int i = 0; i < count; i++) {
        size_t bytes;
        em_page_file *file = found ? read_whole_file(paths[i], &bytes) : NULL;
        if (file && (int)file->block == block) {
            snprintf(found->text, sizeof found->text, "%s", paths[i]);
            matches++;
        }
        free(file);
        free(paths[i]);
    }
    free(paths);
    return found ? matches : count;
}

int count_files(const char *folder, const char *suffix) {
    return search(folder, suffix, 0, NULL);
}

test_path page_of_block(const char *folder, int block) {
    test_path path;
    assert_int_equal(search(folder, EM_PAGE_FILE_SUFFIX, block, &path), 1);
    return path;
}
