// Reading a user's files. What gives an int reports a failure and gives an exit status.
#pragma once

#include <stddef.h>

// Starts zeroed. A NUL follows the bytes. The caller frees `data`, after a failure too.
typedef struct {
    char *data;
    size_t length, capacity;
} em_input;

// The path "-" is standard input. This is what messages call a path.
const char *em_input_name(const char *path);
// For a path that could not be opened or read, with errno as that left it.
int em_refuse_unreadable(const char *path);

// Up to a limit far above any prompt. `path` is for the message.
int em_append_input(em_input *input, const char *bytes, size_t count, const char *path);
int em_read_input(em_input *input, const char *path);

// Refuses what is not UTF-8, or has a NUL before the one at its end. The message counts lines from `first_line`.
int em_check_text(const char *text, size_t length, const char *name, size_t first_line);
// Takes away what editors add: a byte order mark, the CR of each CRLF, and a final newline.
void em_tidy_text(em_input *input);
// Reads, checks and tidies.
int em_read_text_input(em_input *input, const char *path);
