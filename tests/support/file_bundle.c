#include "support/file_bundle.h"

#include "base/file.h"
#include "base/scan.h"
#include "base/shared_folder.h"

#include <stdio.h>
#include <stdlib.h>

#define MARK "\n@@"

static char folder[] = "/dev/shm/emtri-bundle-XXXXXX";

em_string bundle_file(em_string bundle, const char *name) {
    char line[NAME_MAX];
    snprintf(line, sizeof line, MARK "%s\n", name);
    const char *start = memmem(bundle.data, bundle.length, line, strlen(line));
    if (!start)
        return (em_string){0};
    const em_string rest = em_string_after(bundle, (size_t)(start - bundle.data) + strlen(line));
    const char *end = memmem(rest.data, rest.length, MARK, strlen(MARK));
    return end ? (em_string){rest.data, (size_t)(end - rest.data)} : rest;
}

static void remove_folder(void) {
    char **paths;
    int count;
    if (em_list_folder(folder, "", &paths, &count, NULL) != EMTRI_OK)
        return;
    for (int i = 0; i < count; i++)
        em_remove(paths[i]);
    em_free_paths(paths, count);
    em_remove(folder);
}

em_path bundle_path(const char *name) {
    static bool has_folder;
    if (!has_folder && (!mkdtemp(folder) || atexit(remove_folder) != 0))
        abort();
    has_folder = true;
    em_path path;
    em_path_format(&path, NULL, "%s/%s", folder, name);
    return path;
}

bool bundle_store(const char *name, em_string start, size_t zeros) {
    const em_path path = bundle_path(name);
    em_remove(path.text);
    if (!start.data)
        return true;
    em_open_file file;
    const bool stored = em_open_file_open(&file, path.text, NULL) == EMTRI_OK &&
                        em_open_file_write(&file, 0, start.data, start.length, NULL) == EMTRI_OK &&
                        em_open_file_resize(&file, start.length + zeros, NULL) == EMTRI_OK;
    em_open_file_close(&file);
    return stored;
}
