// Reads a chat's entries: with editing and history on a terminal, and plainly from anything else.
#pragma once

#include "line_editor.h"

typedef struct {
    bool on_terminal;
    em_line_editor *editor; // or NULL
    size_t lines_read;
    em_input line, entry;
} em_line_reader;

em_line_reader em_start_line_reader(void);
// Does nothing to a zeroed reader.
void em_end_line_reader(em_line_reader *reader);

// `*entry` has no final newline and is valid until the next call; it is NULL at the end of the input. A line that ends
// in a backslash goes on in the next one, as does a paste. On a terminal Ctrl-C discards the entry. It reports a
// failure and gives an exit status.
int em_read_entry(em_line_reader *reader, const char *prompt, const char **entry);
