#include "line_reader.h"

#include "console.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

em_line_reader em_start_line_reader(void) {
    em_line_reader reader = {.on_terminal = isatty(STDIN_FILENO)};
    if (reader.on_terminal && isatty(STDERR_FILENO))
        reader.editor = em_line_editor_create();
    return reader;
}

void em_end_line_reader(em_line_reader *reader) {
    em_line_editor_free(reader->editor);
    free(reader->line.data);
    free(reader->entry.data);
}

// Not by getline, which knows no limit.
static int read_plain_line(em_line_reader *reader, const char *prompt) {
    if (reader->on_terminal)
        fputs(prompt, stderr);
    clearerr(stdin);
    for (int byte = 0; byte != '\n' && (byte = getchar()) != EOF;)
        EM_PROCEED(em_append_input(&reader->line, &(char){(char)byte}, 1, "-"));
    if (ferror(stdin))
        return errno == EINTR ? EXIT_SUCCESS : em_refuse_unreadable("-");
    if (reader->on_terminal || reader->line.length == 0)
        return EXIT_SUCCESS;
    return em_check_text(reader->line.data, reader->line.length, em_input_name("-"), ++reader->lines_read);
}

// For a terminal that does not mark a paste: nobody types the next line within no time of the last.
static bool more_was_pasted(const em_line_reader *reader) {
    return reader->on_terminal && poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0;
}

// Sets `*any` once a line has come.
static int collect_lines(em_line_reader *reader, const char *prompt, bool *any) {
    em_input *line = &reader->line;
    for (bool goes_on = true, follows_paste = false; goes_on; prompt = "  ") {
        bool was_paste = false;
        line->length = 0;
        EM_PROCEED(reader->editor ? em_edit_line(reader->editor, prompt, line, &was_paste)
                                  : read_plain_line(reader, prompt));
        if (line->length == 0 || em_interrupted)
            break;
        em_tidy_text(line);
        // The Enter that sends a paste adds nothing to it.
        if (*any && (line->length > 0 || !follows_paste || was_paste))
            EM_PROCEED(em_append_input(&reader->entry, "\n", 1, "-"));
        *any = true;
        follows_paste = was_paste;
        const bool is_pasted = was_paste || more_was_pasted(reader);
        const bool has_backslash = !is_pasted && line->length > 0 && line->data[line->length - 1] == '\\';
        EM_PROCEED(em_append_input(&reader->entry, line->data, line->length - has_backslash, "-"));
        goes_on = is_pasted || has_backslash;
    }
    return EXIT_SUCCESS;
}

int em_read_entry(em_line_reader *reader, const char *prompt, const char **entry) {
    for (;;) {
        if (reader->on_terminal)
            em_interrupted = 0;
        else if (em_interrupted)
            return EXIT_INTERRUPTED;
        reader->entry.length = 0;
        bool any = false;
        EM_PROCEED(collect_lines(reader, prompt, &any));
        *entry = any ? reader->entry.data : NULL;
        if (!em_interrupted)
            return EXIT_SUCCESS;
        if (reader->on_terminal)
            fputs("\n(Ctrl-D leaves)\n", stderr);
    }
}
