#include "base/file_stamp.h"

#include "base/error.h"
#include "base/private_file.h"

uint64_t em_file_stamp(const em_file *file) {
    em_file_facts facts;
    return em_file_read_facts(file, &facts, NULL) == EMTRI_OK ? (uint64_t)facts.modified_ns : 0;
}

emtri_status em_file_check_stamp(const em_file *file, uint64_t stamp, emtri_error *error) {
    em_file_facts facts;
    if (em_file_read_facts(file, &facts, NULL) == EMTRI_OK && (uint64_t)facts.modified_ns == stamp &&
        facts.bytes == file->bytes)
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_FILE,
                   "%s: the file changed while it was in use, or was touched; load the model again", file->path);
}
