// Editing a line on a terminal, with history, by libedit.
#pragma once

#include "input.h"

#include <stdbool.h>

typedef struct em_line_editor em_line_editor;

// NULL in a build without libedit, and if it cannot start.
em_line_editor *em_line_editor_create(void);
void em_line_editor_free(em_line_editor *editor);

// Fills an empty `line`, with its newline; it stays empty at the end of the input. A paste that is too much to edit
// ends the line, which then holds all of it as it came, and sets `*was_paste`. Gives an exit status.
int em_edit_line(em_line_editor *editor, const char *prompt, em_input *line, bool *was_paste);
