// What the library asks of the operating system, apart from files, memory and threads.
#pragma once

#include <stdint.h>

// Monotonic.
double em_seconds(void);

uint64_t em_fresh_seed(void);
