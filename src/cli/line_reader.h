// Reads a chat's lines: with editing and history on a terminal, and plainly from anything else.
#pragma once

typedef struct em_line_reader em_line_reader;

// NULL if memory runs out.
em_line_reader *em_line_reader_create(void);
void em_line_reader_free(em_line_reader *reader);

// The next entry without its newline, valid until the next call; NULL at the end of the input. A line that ends in a
// backslash goes on in the next one, as do lines that were pasted together. Ctrl-C discards the entry.
const char *em_read_line(em_line_reader *reader, const char *prompt);
