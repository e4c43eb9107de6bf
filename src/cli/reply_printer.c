#include "reply_printer.h"

#include "console.h"

#include <unistd.h>

static void set_dim(bool dim) {
    if (isatty(STDERR_FILENO))
        fputs(dim ? "\033[2m" : "\033[0m", stderr);
}

static void end_line(em_reply_printer *printer) {
    if (!printer->open_line)
        return;
    if (printer->open_line == stderr)
        set_dim(false);
    fputc('\n', printer->open_line);
    fflush(printer->open_line);
    printer->open_line = NULL;
}

static void switch_to(em_reply_printer *printer, FILE *out) {
    if (printer->open_line == out)
        return;
    end_line(printer);
    printer->open_line = out;
    if (out == stderr) {
        set_dim(true);
        fputs("thinking: ", stderr);
    }
}

// A call is shown as a line: name(arguments).
static void show(em_reply_printer *printer, const emtri_event *event) {
    if (event->kind == EMTRI_EVENT_CALL_END) {
        putchar(')');
        end_line(printer);
        printer->finished_calls++;
        return;
    }
    if (event->kind == EMTRI_EVENT_CALL)
        end_line(printer);
    FILE *out = event->kind == EMTRI_EVENT_REASONING ? stderr : stdout;
    switch_to(printer, out);
    em_put_text(out, event->text, event->length);
    if (event->kind == EMTRI_EVENT_CALL)
        putchar('(');
}

bool em_print_event(void *user, const emtri_event *event) {
    em_reply_printer *printer = user;
    if (printer->status == EXIT_SUCCESS) {
        show(printer, event);
        printer->status = em_flush_output();
    }
    return printer->status == EXIT_SUCCESS && !em_interrupted;
}

int em_finish_printing(em_reply_printer *printer) {
    EM_PROCEED(printer->status);
    end_line(printer);
    return em_flush_output();
}
