// What the library asks of the operating system, apart from files, memory and threads.
#pragma once

#include <stdbool.h>
#include <stdint.h>

uint64_t em_fresh_seed(void);

// The number that follows the first `label` in one of the kernel's text files.
bool em_read_number(const char *path, const char *label, uint64_t *number);
