// The small files of a checkpoint's folder, as an editor may have saved them.
#pragma once

#include "chat/json.h"

// Without a byte order mark, and with LF for CRLF. `text` starts zeroed, and stays so if there is no such file.
emtri_status em_read_text_file(em_buffer *text, const char *folder, const char *name, emtri_error *error);

// `*object` is NULL if there is no such file.
emtri_status em_read_json_file(json_t **object, const char *folder, const char *name, emtri_error *error);
// The same for a file that a checkpoint must have.
emtri_status em_require_json_file(json_t **object, const char *folder, const char *name, emtri_error *error);
