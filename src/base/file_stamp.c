#include "base/file_stamp.h"

#include "base/error.h"

#include <sys/stat.h>

static uint64_t stamp_in(const struct stat *facts) {
    return (uint64_t)facts->st_mtim.tv_sec * 1000000000 + (uint64_t)facts->st_mtim.tv_nsec;
}

uint64_t em_file_stamp(const em_file *file) {
    struct stat facts;
    return fstat(file->descriptor, &facts) == 0 ? stamp_in(&facts) : 0;
}

emtri_status em_file_check_stamp(const em_file *file, uint64_t stamp, emtri_error *error) {
    struct stat facts;
    if (fstat(file->descriptor, &facts) == 0 && stamp_in(&facts) == stamp && (uint64_t)facts.st_size == file->bytes)
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_FILE,
                   "%s: the file changed while it was in use, or was touched; load the model again", file->path);
}
