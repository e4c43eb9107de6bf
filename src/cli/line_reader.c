#include "line_reader.h"

#include "console.h"

#include <locale.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if HAS_EDITLINE
#include <histedit.h>
#endif

struct em_line_reader {
    bool on_terminal;
    const char *prompt;
    char *line;
    size_t line_capacity;
    char *entry;
    size_t entry_length;
#if HAS_EDITLINE
    EditLine *editor; // NULL off a terminal
    History *history;
#endif
};

#if HAS_EDITLINE
enum { HISTORY_LINES = 1000 };

static const char *current_prompt(EditLine *editor) {
    em_line_reader *reader;
    el_get(editor, EL_CLIENTDATA, &reader);
    return reader->prompt;
}

static void start_editor(em_line_reader *reader) {
    // libedit drops what the locale cannot decode, and prompts are UTF-8 whatever the environment says.
    setlocale(LC_CTYPE, "C.UTF-8");
    reader->history = history_init();
    reader->editor = reader->history ? el_init("emtri", stdin, stderr, stderr) : NULL;
    if (!reader->editor)
        return;
    HistEvent event;
    history(reader->history, &event, H_SETSIZE, HISTORY_LINES);
    el_set(reader->editor, EL_CLIENTDATA, reader);
    el_set(reader->editor, EL_PROMPT, current_prompt);
    el_set(reader->editor, EL_EDITOR, "emacs");
    el_set(reader->editor, EL_SIGNAL, 1);
    el_set(reader->editor, EL_HIST, history, reader->history);
}

static const char *edit_line(em_line_reader *reader) {
    int length;
    const char *line = el_gets(reader->editor, &length);
    HistEvent event;
    if (line && length > 1)
        history(reader->history, &event, H_ENTER, line);
    return line;
}
#endif

em_line_reader *em_line_reader_create(void) {
    em_line_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return NULL;
    reader->on_terminal = isatty(STDIN_FILENO);
#if HAS_EDITLINE
    if (reader->on_terminal)
        start_editor(reader);
#endif
    return reader;
}

void em_line_reader_free(em_line_reader *reader) {
    if (!reader)
        return;
#if HAS_EDITLINE
    if (reader->editor)
        el_end(reader->editor);
    if (reader->history)
        history_end(reader->history);
#endif
    free(reader->line);
    free(reader->entry);
    free(reader);
}

static const char *next_line(em_line_reader *reader) {
#if HAS_EDITLINE
    if (reader->editor)
        return edit_line(reader);
#endif
    if (reader->on_terminal)
        fputs(reader->prompt, stderr);
    clearerr(stdin);
    return getline(&reader->line, &reader->line_capacity, stdin) < 0 ? NULL : reader->line;
}

// Nobody types the next line within no time of the last.
static bool more_was_pasted(const em_line_reader *reader) {
    return reader->on_terminal && poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0;
}

// False if no line came.
static bool collect_lines(em_line_reader *reader, FILE *entry) {
    const char *line = next_line(reader);
    const bool any = line != NULL;
    for (; line; line = next_line(reader)) {
        const size_t length = strcspn(line, "\r\n");
        const bool continued = length > 0 && line[length - 1] == '\\';
        fwrite(line, 1, length - continued, entry);
        if (!continued && !more_was_pasted(reader))
            break;
        fputc('\n', entry);
        reader->prompt = "  ";
    }
    return any;
}

const char *em_read_line(em_line_reader *reader, const char *prompt) {
    for (;;) {
        em_interrupted = 0;
        reader->prompt = prompt;
        free(reader->entry);
        reader->entry = NULL;
        FILE *entry = open_memstream(&reader->entry, &reader->entry_length);
        if (!entry)
            return NULL;
        const bool any = collect_lines(reader, entry);
        fclose(entry);
        if (!em_interrupted)
            return any ? reader->entry : NULL;
        if (!reader->on_terminal)
            return NULL;
        fputs("\n(Ctrl-D leaves)\n", stderr);
    }
}
