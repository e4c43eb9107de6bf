// The files of the chat page, which the build embeds.
#pragma once

#include <stddef.h>

typedef struct {
    const char *name; // NULL ends the table
    const char *content_type;
    const unsigned char *bytes;
    size_t length;
} em_page_file;

extern const em_page_file em_page_files[];
