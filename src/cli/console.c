#include "console.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

volatile sig_atomic_t em_interrupted;

// A terminal gets one line that is redrawn; a log gets a new line now and then.
static const double first_progress_seconds = 1, redraw_seconds = 0.1, log_seconds = 10;

static struct {
    double next_seconds; // 0 between tasks
    bool on_screen;
} progress;

void em_clear_progress(void) {
    if (!progress.on_screen)
        return;
    fputs("\r\033[K", stderr);
    progress.on_screen = false;
}

// The bytes of the control character at the start of UTF-8 text, or 0.
static size_t control_bytes(const char *text, size_t length) {
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < ' ' || bytes[0] == 0x7F)
        return 1;
    return length > 1 && bytes[0] == 0xC2 && bytes[1] < 0xA0 ? 2 : 0;
}

void em_put_text(FILE *out, const char *text, size_t length) {
    size_t written = 0;
    for (size_t at = isatty(fileno(out)) ? 0 : length; at < length; at++) {
        const size_t control = control_bytes(text + at, length - at);
        if (control == 0 || text[at] == '\n' || text[at] == '\t')
            continue;
        fwrite(text + written, 1, at - written, out);
        fputs("\uFFFD", out);
        written = at + control;
        at = written - 1;
    }
    fwrite(text + written, 1, length - written, out);
}

int em_flush_output(void) {
    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    return EM_FAILURE("cannot write the output: %s", strerror(errno));
}

static const char *speaker;

void em_speak_as(const char *name) {
    speaker = name;
}

void em_note(const char *format, ...) {
    char line[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    for (size_t at = 0, length = strlen(line); at < length; at++)
        memset(line + at, ' ', control_bytes(line + at, length - at));
    em_clear_progress();
    fprintf(stderr, "emtri: %s%s%s\n", speaker ? speaker : "", speaker ? ": " : "", line);
}

int em_report(emtri_status status, const emtri_error *error) {
    return status == EMTRI_OK ? EXIT_SUCCESS : EM_FAILURE("%s", error->message);
}

static void show_warning(void *user, const char *message) {
    (void)user;
    em_note("warning: %s", message);
}

static bool show_progress(void *user, emtri_stage stage, double fraction) {
    (void)user;
    const double now = emtri_seconds();
    if (fraction >= 1 || em_interrupted) {
        em_clear_progress();
        progress.next_seconds = 0;
        return !em_interrupted;
    }
    if (progress.next_seconds == 0)
        progress.next_seconds = now + first_progress_seconds;
    if (now < progress.next_seconds)
        return true;
    static const char *const tasks[] = {[EMTRI_STAGE_LOAD] = "loading the weights",
                                        [EMTRI_STAGE_EVALUATE] = "reading the prompt",
                                        [EMTRI_STAGE_CONVERT] = "converting"};
    const char *task = tasks[stage];
    progress.on_screen = isatty(STDERR_FILENO);
    fprintf(stderr, progress.on_screen ? "\r%s: %.0f %%" : "emtri: %s: %.0f %%\n", task, 100 * fraction);
    progress.next_seconds = now + (progress.on_screen ? redraw_seconds : log_seconds);
    return true;
}

emtri_observer em_console_observer(void) {
    return (emtri_observer){.warn = show_warning, .progress = show_progress};
}

static void note_interrupt(int signal_number) {
    (void)signal_number;
    em_interrupted = 1;
}

void em_catch_interrupts(void) {
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note_interrupt}, NULL);
}
