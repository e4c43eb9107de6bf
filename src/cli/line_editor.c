// A terminal that is asked to puts brackets around a paste. What lies between them bypasses libedit, which would take
// tabs and line breaks for keys.
#include "line_editor.h"

#include "console.h"

#if HAS_EDITLINE

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <string.h>
#include <unistd.h>

#define BRACKETS_ON "\033[?2004h"
#define BRACKETS_OFF "\033[?2004l"
#define PASTE_START "\033[200~"
#define PASTE_END "\033[201~"

enum { HISTORY_LINES = 1000, MAX_EDITED_PASTE_BYTES = 1000 };

struct em_line_editor {
    EditLine *session;
    History *history;
    bool knows_brackets;
    // Of the line that is being edited:
    const char *prompt;
    em_input paste; // the one that ended it, if any did
    int status;
};

static em_line_editor *editor_of(EditLine *session) {
    em_line_editor *editor;
    el_get(session, EL_CLIENTDATA, &editor);
    return editor;
}

static const char *current_prompt(EditLine *session) {
    return editor_of(session)->prompt;
}

// ---- Pasting ----

static bool drop_ending(em_input *text, const char *ending) {
    const size_t length = strlen(ending);
    if (text->length < length || strcmp(text->data + text->length - length, ending) != 0)
        return false;
    text->length -= length;
    text->data[text->length] = '\0';
    return true;
}

// Byte by byte, so that what follows the paste is left for libedit. Its mode swaps CR and LF, so a CRLF comes as LFCR.
static int read_paste(em_input *paste) {
    char previous = '\0';
    while (!drop_ending(paste, PASTE_END) && !em_interrupted) {
        char byte;
        const ssize_t count = read(STDIN_FILENO, &byte, 1);
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 1)
            return EM_FAILURE("the terminal was closed during a paste");
        if (byte != '\r' || previous != '\n')
            EM_PROCEED(em_append_input(paste, byte == '\r' ? "\n" : &byte, 1, "-"));
        previous = byte;
    }
    return EXIT_SUCCESS;
}

static bool can_be_edited(const em_input *paste) {
    return paste->length <= MAX_EDITED_PASTE_BYTES && !strchr(paste->data, '\n');
}

static unsigned char take_paste(EditLine *session, int key) {
    (void)key;
    em_line_editor *editor = editor_of(session);
    editor->status = read_paste(&editor->paste);
    if (editor->status != EXIT_SUCCESS || em_interrupted)
        return CC_EOF;
    if (editor->paste.length > 0 && (!can_be_edited(&editor->paste) || el_insertstr(session, editor->paste.data) != 0))
        return CC_NEWLINE;
    editor->paste.length = 0;
    return CC_REFRESH;
}

// The paste goes where the cursor was.
static int join_paste(em_line_editor *editor, em_input *line) {
    const LineInfo *typed = el_line(editor->session);
    const size_t before = typed->cursor - typed->buffer;
    EM_PROCEED(em_append_input(line, typed->buffer, before, "-"));
    EM_PROCEED(em_append_input(line, editor->paste.data, editor->paste.length, "-"));
    EM_PROCEED(em_append_input(line, typed->cursor, typed->lastchar - typed->cursor, "-"));
    if (line->data[line->length - 1] != '\n')
        EM_PROCEED(em_append_input(line, "\n", 1, "-"));
    em_put_text(stderr, line->data + before, line->length - before);
    return EXIT_SUCCESS;
}

// ---- The editor ----

static void configure(em_line_editor *editor) {
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    EditLine *session = editor->session;
    el_set(session, EL_CLIENTDATA, editor);
    el_set(session, EL_PROMPT, current_prompt);
    el_set(session, EL_EDITOR, "emacs");
    el_set(session, EL_SIGNAL, 1);
    el_set(session, EL_HIST, history, editor->history);
    // The narrow call would leak a copy of both strings.
    el_wset(session, EL_ADDFN, L"take-paste", L"Take a paste as it is", take_paste);
    el_set(session, EL_BIND, PASTE_START, "take-paste", NULL);
    el_set(session, EL_BIND, "\t", "ed-insert", NULL);
    const char *terminal;
    editor->knows_brackets = el_get(session, EL_TERMINAL, &terminal) == 0 && strcmp(terminal, "dumb") != 0;
}

em_line_editor *em_line_editor_create(void) {
    em_line_editor *editor = calloc(1, sizeof *editor);
    if (!editor)
        return NULL;
    // libedit drops what the locale cannot decode, and prompts are UTF-8 whatever the environment says.
    setlocale(LC_CTYPE, "C.UTF-8");
    editor->history = history_init();
    editor->session = editor->history ? el_init("emtri", stdin, stderr, stderr) : NULL;
    if (!editor->session) {
        em_line_editor_free(editor);
        return NULL;
    }
    configure(editor);
    return editor;
}

void em_line_editor_free(em_line_editor *editor) {
    if (!editor)
        return;
    if (editor->session)
        el_end(editor->session);
    if (editor->history)
        history_end(editor->history);
    free(editor->paste.data);
    free(editor);
}

static void send_mode(const em_line_editor *editor, const char *mode) {
    if (editor->knows_brackets)
        fputs(mode, stderr);
}

int em_edit_line(em_line_editor *editor, const char *prompt, em_input *line, bool *was_paste) {
    editor->prompt = prompt;
    editor->paste.length = 0;
    // Before the prompt shows, since a terminal's line mode would cut a long line.
    el_set(editor->session, EL_PREP_TERM, 1);
    send_mode(editor, BRACKETS_ON);
    int length;
    const char *typed = el_gets(editor->session, &length);
    send_mode(editor, BRACKETS_OFF);
    EM_PROCEED(editor->status);
    *was_paste = editor->paste.length > 0 && !em_interrupted;
    if (*was_paste)
        return join_paste(editor, line);
    HistEvent event;
    if (typed && length > 1)
        history(editor->history, &event, H_ENTER, typed);
    return typed ? em_append_input(line, typed, strlen(typed), "-") : EXIT_SUCCESS;
}

#else

em_line_editor *em_line_editor_create(void) {
    return NULL;
}

void em_line_editor_free(em_line_editor *editor) {
    (void)editor;
}

int em_edit_line(em_line_editor *editor, const char *prompt, em_input *line, bool *was_paste) {
    (void)editor, (void)prompt, (void)line, (void)was_paste;
    return EM_FAILURE("this build edits no lines, because CMake did not find libedit");
}

#endif
