#include "reply_printer.h"

#include "console.h"

#include <unistd.h>

// On a terminal the model's control characters are replaced, so that they cannot act as escape sequences.
static void put_text(FILE *out, const char *text, size_t length) {
    if (!isatty(fileno(out))) {
        fwrite(text, 1, length, out);
        return;
    }
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t i = 0; i < length; i++) {
        const bool is_c0 = (bytes[i] < ' ' && bytes[i] != '\n' && bytes[i] != '\t') || bytes[i] == 0x7F;
        const bool is_c1 = bytes[i] == 0xC2 && i + 1 < length && bytes[i + 1] < 0xA0;
        if (is_c0 || is_c1)
            fputs("\uFFFD", out);
        else
            fputc(bytes[i], out);
        i += is_c1;
    }
}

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
bool em_print_event(void *user, const emtri_event *event) {
    em_reply_printer *printer = user;
    if (event->kind == EMTRI_EVENT_CALL_END) {
        putchar(')');
        end_line(printer);
        printer->finished_calls++;
        return !em_interrupted;
    }
    if (event->kind == EMTRI_EVENT_CALL)
        end_line(printer);
    FILE *out = event->kind == EMTRI_EVENT_REASONING ? stderr : stdout;
    switch_to(printer, out);
    put_text(out, event->text, event->length);
    if (event->kind == EMTRI_EVENT_CALL)
        putchar('(');
    return fflush(out) == 0 && !em_interrupted;
}

void em_finish_printing(em_reply_printer *printer) {
    end_line(printer);
}
