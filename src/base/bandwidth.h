// Measuring how fast the threads can read memory, the limit that binds decoding.
#pragma once

#include "base/threads.h"

// Takes half a gigabyte for about half a second.
emtri_status em_measure_bandwidth(em_threads *threads, double *bytes_per_second, emtri_error *error);
