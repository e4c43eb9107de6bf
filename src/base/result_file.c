#include "base/result_file.h"

#include "base/file.h"
#include "base/path.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

static emtri_status stream_failure(const em_result_file *file, emtri_error *error) {
    return EM_FAIL(error, EMTRI_ERROR_FILE, "cannot write %s: %s", file->path, strerror(errno));
}

// /dev/stdout and its like lead to a file that someone holds open, and who would not see one that took its place.
static bool is_written_through(const char *path) {
    struct stat facts;
    if (lstat(path, &facts) != 0)
        return false;
    const bool is_system_path = strncmp(path, "/dev/", 5) == 0 || strncmp(path, "/proc/", 6) == 0;
    return (S_ISLNK(facts.st_mode) && is_system_path) || stat(path, &facts) != 0 || !S_ISREG(facts.st_mode);
}

emtri_status em_result_check_name(const char *path, emtri_error *error) {
    if (fnmatch("*.gguf", path, FNM_CASEFOLD) != 0)
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%s: raw results do not go into a GGUF file; choose another name",
                   path);
}

emtri_status em_result_open(em_result_file *file, const char *path, uint64_t total_bytes, emtri_error *error) {
    *file = (em_result_file){.path = path};
    if (!path)
        return EMTRI_OK;
    if (is_written_through(path)) {
        file->stream = fopen(path, "wbe");
        return file->stream ? EMTRI_OK : stream_failure(file, error);
    }
    em_path target;
    if (em_exists(path)) { // a link stays, and what it leads to is replaced
        EM_TRY(em_path_resolve(&target, path, error));
        path = target.text;
    }
    EM_TRY(em_check_vacant(path, true, error));
    EM_TRY(em_check_room(path, total_bytes, error));
    return em_staged_open(&file->staged, path, total_bytes, error);
}

emtri_status em_result_append(em_result_file *file, const void *data, size_t bytes, emtri_error *error) {
    if (!file->path)
        return EMTRI_OK;
    if (file->stream)
        return fwrite(data, 1, bytes, file->stream) == bytes ? EMTRI_OK : stream_failure(file, error);
    EM_TRY(em_staged_write(&file->staged, file->written_bytes, data, bytes, error));
    file->written_bytes += bytes;
    return EMTRI_OK;
}

emtri_status em_result_flush(em_result_file *file, emtri_error *error) {
    if (file->stream)
        return fflush(file->stream) == 0 ? EMTRI_OK : stream_failure(file, error);
    return file->path ? em_staged_flush(&file->staged, error) : EMTRI_OK;
}

emtri_status em_result_publish(em_result_file *file, emtri_error *error) {
    em_staged_file *staged = &file->staged;
    return file->path && !file->stream ? em_staged_publish(&staged, 1, true, error) : EMTRI_OK;
}

void em_result_close(em_result_file *file) {
    if (file->stream)
        fclose(file->stream);
    em_staged_close(&file->staged);
    *file = (em_result_file){0};
}
