#include "convert/text_files.h"

#include "base/file.h"
#include "base/path.h"
#include "base/scan.h"
#include "format/impostor.h"
#include "text/unicode.h"

enum { MAX_BYTES = 64 << 20 }; // the released tokenizer has 10 MB

static void append_without_returns(em_buffer *out, em_string text) {
    for (const char *end; (end = memmem(text.data, text.length, "\r\n", 2));) {
        const size_t length = (size_t)(end - text.data);
        em_buffer_append(out, (em_string){text.data, length});
        text = em_string_after(text, length + 1);
    }
    em_buffer_append(out, text);
}

static emtri_status copy_text(em_buffer *text, const em_file *file, emtri_error *error) {
    const em_string bytes = {(const char *)file->data, file->bytes};
    if (file->bytes > MAX_BYTES)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the file is larger than %d MiB", file->path, MAX_BYTES >> 20);
    EM_TRY(em_refuse_impostor(bytes, file->path, error));
    if (em_utf8_valid_bytes(bytes) != bytes.length)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the file is not UTF-8; save it so", file->path);
    append_without_returns(text, em_without_bom(bytes));
    return em_buffer_status(text, error);
}

emtri_status em_read_text_file(em_buffer *text, const char *folder, const char *name, emtri_error *error) {
    em_path path;
    EM_TRY(em_path_format(&path, error, "%s/%s", folder, name));
    if (!em_exists(path.text))
        return EMTRI_OK;
    em_file file;
    EM_TRY(em_file_open(&file, path.text, error));
    const emtri_status status = copy_text(text, &file, error);
    em_file_close(&file);
    return status;
}

static emtri_status parse_object(json_t **object, em_string text, const char *folder, const char *name,
                                 emtri_error *error) {
    emtri_error cause;
    const emtri_status status = em_json_parse(object, text, name, &cause);
    if (status != EMTRI_OK)
        return EM_FAIL(error, status == EMTRI_ERROR_MEMORY ? status : EMTRI_ERROR_FILE, "%s: %s", folder,
                       cause.message);
    if (json_is_object(*object))
        return EMTRI_OK;
    json_decref(*object);
    *object = NULL;
    return EM_FAIL(error, EMTRI_ERROR_FILE, "%s/%s: the file must hold a JSON object", folder, name);
}

emtri_status em_read_json_file(json_t **object, const char *folder, const char *name, emtri_error *error) {
    *object = NULL;
    em_buffer text = {0};
    emtri_status status = em_read_text_file(&text, folder, name, error);
    if (status == EMTRI_OK && text.data)
        status = parse_object(object, em_buffer_string(&text), folder, name, error);
    em_buffer_free(&text);
    return status;
}

emtri_status em_require_json_file(json_t **object, const char *folder, const char *name, emtri_error *error) {
    EM_TRY(em_read_json_file(object, folder, name, error));
    return *object ? EMTRI_OK
                   : EM_FAIL(error, EMTRI_ERROR_FILE, "%s: %s is missing; download the whole checkpoint", folder, name);
}
