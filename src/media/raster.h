// A decoded picture, and what makes it upright and opaque.
#pragma once

#include "base/error.h"

#include <stddef.h>

// It takes in the largest photographs that phones make.
enum { EM_MAX_PICTURE_PIXELS = 200000000 };

typedef struct {
    int width, height;
} em_extent;

typedef struct {
    em_extent size;
    int channels;    // 3, or 4 with alpha
    uint8_t *pixels; // [height][width][channels], and a spare byte, so that any pixel can be read as four
    int orientation; // as in EXIF; anything but 2 to 8 is upright
} em_raster;

// Zeroed. A size past the limit is refused, so a decoder calls this as soon as it has read its header.
emtri_status em_raster_create(em_raster *raster, int64_t width, int64_t height, int channels, emtri_error *error);
// Does nothing to a zeroed raster.
void em_raster_free(em_raster *raster);

static inline uint8_t *em_raster_at(const em_raster *raster, int x, int y) {
    return raster->pixels + ((size_t)y * raster->size.width + x) * raster->channels;
}

// Lays a picture with alpha on white, or on black if white would hide it. After that its alpha means nothing.
void em_raster_flatten(em_raster *raster);

// A raster's colours as they are meant to be seen, with no copy made.
typedef struct {
    em_extent size;
    const uint8_t *corner;    // the top left pixel
    ptrdiff_t x_step, y_step; // in bytes
} em_view;

em_view em_raster_upright(const em_raster *raster);
