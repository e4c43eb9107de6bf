#include "base/bandwidth.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/util.h"

#include <stdlib.h>

// One stream alone gets half of the memory's rate.
enum { PIECES = 256, STREAMS = 8, STREAM_LINES = 4093, LINE_WORDS = 8, MOST_REPEATS = 40 };
static const double most_seconds = 0.25;

// An odd number of lines, so that the streams do not compete for the same sets of a cache.
typedef uint64_t piece[STREAMS][STREAM_LINES][LINE_WORDS];

static void fill_piece(void *pieces, int index, int thread) {
    (void)thread;
    memset((piece *)pieces + index, 1, sizeof(piece));
}

// One word of each line brings the whole line from memory.
static void read_piece(void *pieces, int index, int thread) {
    (void)thread;
    volatile piece *words = (piece *)pieces + index;
    for (int line = 0; line < STREAM_LINES; line++)
        for (int stream = 0; stream < STREAMS; stream++)
            (void)(*words)[stream][line][0];
}

emtri_status em_measure_bandwidth(em_threads *threads, double *bytes_per_second, emtri_error *error) {
    const size_t bytes = PIECES * sizeof(piece);
    piece *pieces = bytes < em_available_memory() ? em_allocate(bytes) : NULL;
    if (!pieces)
        return EM_OUT_OF_MEMORY(error);
    em_threads_run(threads, fill_piece, pieces, PIECES);
    *bytes_per_second = 0;
    const double end = emtri_seconds() + most_seconds;
    for (int repeat = 0; repeat < MOST_REPEATS && (repeat == 0 || emtri_seconds() < end); repeat++) {
        const double start = emtri_seconds();
        em_threads_run(threads, read_piece, pieces, PIECES);
        const double rate = (double)bytes / (emtri_seconds() - start);
        *bytes_per_second = EM_MAX(*bytes_per_second, rate);
    }
    free(pieces);
    return EMTRI_OK;
}
