// Reading a user's files.
#pragma once

#include <stddef.h>

// A NUL follows the bytes. The caller frees `data`, after a failure too.
typedef struct {
    char *data;
    size_t length;
} em_input;

// Both report a failure and give an exit status. The path "-" is standard input.
int em_read_input(em_input *input, const char *path);
// Without what editors add: a byte order mark, the CR of each CRLF, and a final newline.
int em_read_text_input(em_input *input, const char *path);
