// A temporary folder for a test's pages, as a cmocka fixture whose state is the folder's path.
#pragma once

#include <limits.h>
#include <stddef.h>

// The folder itself is left for the code under test to make; its parent exists and is the test's own.
int cache_folder_set_up(void **state);
int cache_folder_tear_down(void **state);
#define cache_folder_test(test) cmocka_unit_test_setup_teardown(test, cache_folder_set_up, cache_folder_tear_down)

typedef struct {
    char text[PATH_MAX];
} test_path;

test_path path_in(const char *folder, const char *name);
void put_file(const char *path, const void *data, size_t bytes);
int count_files(const char *folder, const char *suffix);
// The only page of this block in the folder.
test_path page_of_block(const char *folder, int block);
