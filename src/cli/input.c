#include "input.h"

#include "console.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Some fifty times the text of a full context.
enum { MAX_INPUT_MIB = 256 };

static int copy_stream(FILE *to, FILE *from, const char *path) {
    char block[1 << 16];
    size_t total = 0;
    for (size_t got; (got = fread(block, 1, sizeof block, from)) > 0;) {
        total += got;
        if (total > (size_t)MAX_INPUT_MIB << 20)
            return EM_FAILURE("%s: larger than the limit of %d MiB", path, MAX_INPUT_MIB);
        if (fwrite(block, 1, got, to) != got)
            return EM_FAILURE("out of memory");
    }
    return ferror(from) ? EM_FAILURE("%s: %s", path, strerror(errno)) : EXIT_SUCCESS;
}

int em_read_input(em_input *input, const char *path) {
    *input = (em_input){0};
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file)
        return EM_FAILURE("%s: %s", path, strerror(errno));
    FILE *memory = open_memstream(&input->data, &input->length);
    int status = memory ? copy_stream(memory, file, path) : EM_FAILURE("out of memory");
    if (memory && fclose(memory) != 0 && status == EXIT_SUCCESS)
        status = EM_FAILURE("out of memory");
    if (file != stdin)
        fclose(file);
    return status;
}

int em_read_text_input(em_input *input, const char *path) {
    EM_PROCEED(em_read_input(input, path));
    char *text = input->data;
    if (strncmp(text, "\xFF\xFE", 2) == 0 || strncmp(text, "\xFE\xFF", 2) == 0)
        return EM_FAILURE("%s: the file is UTF-16; save it as UTF-8", path);
    size_t length = 0;
    for (size_t i = strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0; i < input->length; i++)
        if (text[i] != '\r' || text[i + 1] != '\n')
            text[length++] = text[i];
    if (length > 0 && text[length - 1] == '\n')
        length--;
    text[length] = '\0';
    input->length = length;
    return EXIT_SUCCESS;
}
