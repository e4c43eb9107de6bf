#include "base/file.h"

#include "base/error.h"
#include "base/path.h"
#include "base/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static emtri_status fail_with_errno(const char *path, emtri_error *error) {
    const int cause = errno;
    return EM_FAIL(error, cause == ENOMEM ? EMTRI_ERROR_MEMORY : EMTRI_ERROR_FILE, "%s: %s", path, strerror(cause));
}

static emtri_status map_whole(em_file *file, emtri_error *error) {
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0)
        return fail_with_errno(file->path, error);
    if (!S_ISREG(facts.st_mode))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: not a regular file", file->path);
    if (facts.st_size == 0)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the file is empty; download it again", file->path);
    void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_SHARED, file->descriptor, 0);
    if (data == MAP_FAILED)
        return fail_with_errno(file->path, error);
    file->data = data;
    file->bytes = (uint64_t)facts.st_size;
    return EMTRI_OK;
}

emtri_status em_file_open(em_file *file, const char *path, emtri_error *error) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    *file = (em_file){.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->descriptor < 0)
        return fail_with_errno(path, error);
    file->path = strdup(path);
    if (!file->path) {
        close(file->descriptor);
        return EM_OUT_OF_MEMORY(error);
    }
    emtri_status status = map_whole(file, error);
    if (status != EMTRI_OK)
        em_file_close(file);
    return status;
}

void em_file_close(em_file *file) {
    if (!file->path)
        return;
    if (file->data)
        munmap((void *)file->data, file->bytes);
    close(file->descriptor);
    free(file->path);
    *file = (em_file){0};
}

// 0 bytes reach to the file's end.
static void drop_range(const em_file *file, uint64_t offset, size_t bytes) {
#if defined(__linux__)
    posix_fadvise(file->descriptor, (off_t)offset, (off_t)bytes, POSIX_FADV_DONTNEED);
#else
    (void)file, (void)offset, (void)bytes;
#endif
}

emtri_status em_file_read(const em_file *file, uint64_t offset, size_t bytes, void *out, emtri_error *error) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(file->descriptor, (uint8_t *)out + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the file shrank while it was being read", file->path);
        if (got < 0 && errno != EINTR)
            return fail_with_errno(file->path, error);
        done += (size_t)EM_MAX(got, 0);
    }
    return EMTRI_OK;
}

emtri_status em_file_read_once(const em_file *file, uint64_t offset, size_t bytes, void *out, emtri_error *error) {
    EM_TRY(em_file_read(file, offset, bytes, out, error));
    drop_range(file, offset, bytes);
    return EMTRI_OK;
}

void em_file_drop_cache(const em_file *file) {
    drop_range(file, 0, 0);
}

void em_file_touch(const em_file *file, uint64_t offset, size_t bytes) {
    const volatile uint8_t *data = file->data + offset;
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t at = 0; at < bytes; at += page_bytes)
        (void)data[at];
}

bool em_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool em_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

static bool is_listed(const char *name, const char *suffix) {
    return name[0] != '.' && em_has_extension(name, suffix);
}

emtri_status em_list_folder(const char *folder, const char *suffix, char ***paths, int *count, emtri_error *error) {
    struct dirent **entries;
    int entry_count = scandir(folder, &entries, NULL, alphasort);
    if (entry_count < 0)
        return fail_with_errno(folder, error);
    const char *separator = em_string_ends_with(em_string_of(folder), "/") ? "" : "/";
    char **found = calloc((size_t)entry_count + 1, sizeof *found);
    bool complete = found != NULL;
    int found_count = 0;
    for (int i = 0; i < entry_count; i++) {
        const char *name = entries[i]->d_name;
        if (complete && is_listed(name, suffix)) {
            complete = asprintf(&found[found_count], "%s%s%s", folder, separator, name) >= 0;
            found_count += complete;
        }
        free(entries[i]);
    }
    free(entries);
    if (!complete) {
        em_free_paths(found, found_count);
        return EM_OUT_OF_MEMORY(error);
    }
    *paths = found;
    *count = found_count;
    return EMTRI_OK;
}

void em_free_paths(char **paths, int count) {
    for (int i = 0; i < count; i++)
        free(paths[i]);
    free(paths);
}

bool em_folder_has(const char *folder, const char *suffix) {
    DIR *entries = opendir(folder);
    if (!entries)
        return false;
    const struct dirent *entry = readdir(entries);
    while (entry && !is_listed(entry->d_name, suffix))
        entry = readdir(entries);
    const bool found = entry != NULL;
    closedir(entries);
    return found;
}
