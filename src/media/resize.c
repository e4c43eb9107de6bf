// Both passes weigh whole lines of LANES bytes, which compilers vectorise. For the horizontal one, a strip of rows is
// first turned on its side.
#include "media/resize.h"

#include "base/util.h"

#include <math.h>
#include <stdlib.h>

enum {
    FRACTION_BITS = 22, // of a weight
    STRIP_ROWS = 32,
    LANES = 3 * STRIP_ROWS,
    PREFETCH_COLUMNS = 64, // the processor does not foresee so many streams by itself
};

static const double kernel_radius = 2;

// The source lines that make one line of the result.
typedef struct {
    int first, count;
    const int32_t *weights;
} window;

typedef struct {
    window *windows;  // one for each line of the result
    int32_t *weights; // of all of them
} axis_filter;

static double bicubic(double distance) {
    const double a = -0.5;
    const double x = fabs(distance);
    if (x < 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

static window place_window(int32_t *weights, double centre, double widening, int source_lines) {
    const int first = EM_MAX((int)(centre - kernel_radius * widening + 0.5), 0);
    const int end = EM_MIN((int)(centre + kernel_radius * widening + 0.5), source_lines);
    const double narrowing = 1 / widening;
    double total = 0;
    for (int line = first; line < end; line++)
        total += bicubic((line - centre + 0.5) * narrowing);
    for (int line = first; line < end; line++)
        weights[line - first] =
            (int32_t)lround(bicubic((line - centre + 0.5) * narrowing) / total * (1 << FRACTION_BITS));
    return (window){first, end - first, weights};
}

// False if memory runs out.
static bool make_filter(axis_filter *filter, int source_lines, int target_lines) {
    const double scale = (double)source_lines / target_lines;
    const double widening = EM_MAX(scale, 1);
    const size_t most_taps = 2 * (size_t)ceil(kernel_radius * widening) + 1;
    filter->windows = calloc(target_lines, sizeof *filter->windows);
    filter->weights = calloc(target_lines * most_taps, sizeof *filter->weights);
    if (!filter->windows || !filter->weights)
        return false;
    for (int i = 0; i < target_lines; i++)
        filter->windows[i] = place_window(filter->weights + i * most_taps, (i + 0.5) * scale, widening, source_lines);
    return true;
}

typedef void weigher(uint8_t *out, const uint8_t *lines, size_t line_bytes, window taps);

static inline __attribute__((always_inline)) void weigh(uint8_t *restrict out, const uint8_t *lines, size_t line_bytes,
                                                        window taps) {
    int32_t sums[LANES] = {0};
    for (int tap = 0; tap < taps.count; tap++) {
        const uint8_t *line = lines + (taps.first + tap) * line_bytes;
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += line[lane] * taps.weights[tap];
    }
    for (int lane = 0; lane < LANES; lane++) {
        const int32_t value = (sums[lane] + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
        out[lane] = (uint8_t)EM_MIN(EM_MAX(value, 0), 255);
    }
}

static void weigh_plain(uint8_t *out, const uint8_t *lines, size_t line_bytes, window taps) {
    weigh(out, lines, line_bytes, taps);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void weigh_avx2(uint8_t *out, const uint8_t *lines, size_t line_bytes,
                                                       window taps) {
    weigh(out, lines, line_bytes, taps);
}
#endif

static weigher *choose_weigher(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return weigh_avx2;
#endif
    return weigh_plain;
}

typedef struct {
    em_view source;
    const em_raster *target;
    axis_filter across, down;
    weigher *weigh;
    uint8_t *strip;        // [source width][STRIP_ROWS][3], and a spare byte
    uint8_t *narrowed;     // [source height][narrowed_bytes]: after the horizontal pass
    size_t narrowed_bytes; // a row of the target, rounded up to whole lanes
} resizing;

// A pixel is moved as four bytes, and the next one overwrites the fourth.
static void turn_strip(uint8_t *strip, em_view source, int top, int rows) {
    for (int x = 0; x < source.size.width; x++, strip += LANES) {
        const uint8_t *pixels = source.corner + x * source.x_step + top * source.y_step;
        const uint8_t *later =
            x + PREFETCH_COLUMNS < source.size.width ? pixels + PREFETCH_COLUMNS * source.x_step : pixels;
        for (int row = 0; row < rows; row++) {
            __builtin_prefetch(later + row * source.y_step);
            memcpy(strip + 3 * row, pixels + row * source.y_step, 4);
        }
    }
}

static void resize_across(const resizing *work) {
    for (int top = 0; top < work->source.size.height; top += STRIP_ROWS) {
        const int rows = EM_MIN(STRIP_ROWS, work->source.size.height - top);
        turn_strip(work->strip, work->source, top, rows);
        for (int x = 0; x < work->target->size.width; x++) {
            uint8_t column[LANES];
            work->weigh(column, work->strip, LANES, work->across.windows[x]);
            for (int row = 0; row < rows; row++)
                memcpy(work->narrowed + (top + row) * work->narrowed_bytes + 3 * x, column + 3 * row, 3);
        }
    }
}

static void resize_down(const resizing *work) {
    const size_t row_bytes = 3 * (size_t)work->target->size.width;
    for (int y = 0; y < work->target->size.height; y++) {
        for (size_t at = 0; at < row_bytes; at += LANES) {
            uint8_t part[LANES];
            work->weigh(part, work->narrowed + at, work->narrowed_bytes, work->down.windows[y]);
            memcpy(em_raster_at(work->target, 0, y) + at, part, EM_MIN(LANES, row_bytes - at));
        }
    }
}

emtri_status em_resize(const em_raster *target, em_view source, emtri_error *error) {
    resizing work = {.source = source, .target = target, .weigh = choose_weigher()};
    work.narrowed_bytes = EM_ROUND_UP(3 * (size_t)target->size.width, LANES);
    work.narrowed = calloc(source.size.height, work.narrowed_bytes);
    work.strip = calloc((size_t)source.size.width * LANES + 1, 1);
    const bool ready = work.narrowed && work.strip &&
                       make_filter(&work.across, source.size.width, target->size.width) &&
                       make_filter(&work.down, source.size.height, target->size.height);
    if (ready) {
        resize_across(&work);
        resize_down(&work);
    }
    free(work.across.windows);
    free(work.across.weights);
    free(work.down.windows);
    free(work.down.weights);
    free(work.strip);
    free(work.narrowed);
    return ready ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}
