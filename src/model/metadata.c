#include "model/metadata.h"

#include "base/error.h"
#include "format/shards.h"

emtri_status em_metadata_open(em_gguf *gguf, const char *path, const emtri_file_options *options, emtri_error *error) {
    if (!path)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "no model path was given");
    EM_TRY(em_shards_open_first(gguf, path, error));
    for (int i = 0; i < options->override_count; i++) {
        bool added;
        emtri_status status = em_gguf_override(gguf, options->overrides[i], &added, error);
        if (status != EMTRI_OK) {
            em_gguf_close(gguf);
            return status;
        }
        if (added)
            em_warn(&options->observer, "the override %s names a key that the file does not have; check its spelling",
                    options->overrides[i]);
    }
    return EMTRI_OK;
}
