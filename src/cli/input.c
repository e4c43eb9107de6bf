#include "input.h"

#include "console.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Some fifty times the text of a full context.
enum { MAX_INPUT_MIB = 256, BLOCK_BYTES = 1 << 16 };

// ---- Bytes ----

const char *em_input_name(const char *path) {
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

int em_refuse_unreadable(const char *path) {
    const char *advice = "";
    if (errno == EISDIR)
        advice = "; name a file in it";
    else if (errno == EACCES)
        advice = "; give this user the right to read it";
    return EM_FAILURE("%s: %s%s", em_input_name(path), strerror(errno), advice);
}

int em_append_input(em_input *input, const char *bytes, size_t count, const char *path) {
    const size_t length = input->length + count;
    if (length > (size_t)MAX_INPUT_MIB << 20)
        return EM_FAILURE("%s: larger than the limit of %d MiB", em_input_name(path), MAX_INPUT_MIB);
    if (!input->data || length >= input->capacity) {
        char *grown = realloc(input->data, 2 * length + 1);
        if (!grown)
            return EM_FAILURE("out of memory");
        input->data = grown;
        input->capacity = 2 * length + 1;
    }
    memcpy(input->data + input->length, bytes, count);
    input->data[length] = '\0';
    input->length = length;
    return EXIT_SUCCESS;
}

static int read_stream(em_input *input, FILE *file, const char *path) {
    do {
        char block[BLOCK_BYTES];
        const size_t count = fread(block, 1, sizeof block, file);
        if (ferror(file))
            return em_refuse_unreadable(path);
        EM_PROCEED(em_append_input(input, block, count, path));
    } while (!feof(file));
    return EXIT_SUCCESS;
}

int em_read_input(em_input *input, const char *path) {
    *input = (em_input){0};
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file)
        return em_refuse_unreadable(path);
    const int status = read_stream(input, file, path);
    if (file != stdin)
        fclose(file);
    return status;
}

// ---- Text ----

// By iconv, since the core is built without the library's text tier.
static int measure_utf8(size_t *valid_bytes, const char *text, size_t length) {
    iconv_t checker = iconv_open("UTF-8", "UTF-8");
    if ((intptr_t)checker == -1)
        return EM_FAILURE("out of memory");
    char *rest = (char *)text;
    size_t result;
    do {
        char block[BLOCK_BYTES];
        result = iconv(checker, &rest, &length, &(char *){block}, &(size_t){sizeof block});
    } while (result == (size_t)-1 && errno == E2BIG);
    iconv_close(checker);
    *valid_bytes = (size_t)(rest - text);
    return EXIT_SUCCESS;
}

int em_check_text(const char *text, size_t length, const char *name, size_t first_line) {
    if (strncmp(text, "\xFF\xFE", 2) == 0 || strncmp(text, "\xFE\xFF", 2) == 0)
        return EM_FAILURE("%s: the text is UTF-16; save it as UTF-8", name);
    if (strlen(text) < length)
        return EM_FAILURE("%s: it has NUL bytes, so it is binary or UTF-16; give text that is saved as UTF-8", name);
    size_t valid_bytes;
    EM_PROCEED(measure_utf8(&valid_bytes, text, length));
    if (valid_bytes == length)
        return EXIT_SUCCESS;
    size_t line = first_line;
    for (size_t i = 0; i < valid_bytes; i++)
        line += text[i] == '\n';
    return EM_FAILURE("%s: line %zu has the byte 0x%02X, of Latin-1 or another old encoding; save the text as UTF-8",
                      name, line, (unsigned char)text[valid_bytes]);
}

void em_tidy_text(em_input *input) {
    char *text = input->data;
    size_t length = 0;
    for (size_t i = strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0; i < input->length; i++)
        if (text[i] != '\r' || text[i + 1] != '\n')
            text[length++] = text[i];
    if (length > 0 && text[length - 1] == '\n')
        length--;
    text[length] = '\0';
    input->length = length;
}

int em_read_text_input(em_input *input, const char *path) {
    EM_PROCEED(em_read_input(input, path));
    EM_PROCEED(em_check_text(input->data, input->length, em_input_name(path), 1));
    em_tidy_text(input);
    return EXIT_SUCCESS;
}
