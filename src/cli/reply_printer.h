// Shows a reply as it comes: the answer and tool calls on standard output, the reasoning on standard error.
#pragma once

#include "emtri.h"

#include <stdio.h>

typedef struct {
    FILE *open_line; // the stream whose line is not yet ended
    int finished_calls;
    int status; // a failure once the output could not be written
} em_reply_printer;

// For emtri_reply_options. `user` is a zeroed em_reply_printer. It stops the reply after Ctrl-C or a failed write.
bool em_print_event(void *user, const emtri_event *event);
// Gives an exit status. A failure has been reported.
int em_finish_printing(em_reply_printer *printer);
