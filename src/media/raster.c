#include "media/raster.h"

#include "base/memory.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    BLACK = 0,
    WHITE = 255,
    FAINT_CONTRAST = 48, // what differs from its ground by less is hardly seen
    OPAQUE = 255,
};

// Faults of small pages would take a fifth of a photograph's time.
static void ask_for_huge_pages(uint8_t *pixels, size_t bytes) {
    const size_t lead = EM_ROUND_UP((uintptr_t)pixels, EM_HUGE_PAGE_BYTES) - (uintptr_t)pixels;
    if (bytes >= lead + EM_HUGE_PAGE_BYTES)
        em_use_huge_pages(pixels + lead, bytes - lead, true);
}

emtri_status em_raster_create(em_raster *raster, int64_t width, int64_t height, int channels, emtri_error *error) {
    *raster = (em_raster){0};
    if (width < 1 || height < 1)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "the picture has no pixels");
    if (width > EM_MAX_PICTURE_PIXELS / height)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%" PRId64 " x %" PRId64 " pixels are past the limit of %d million",
                       width, height, EM_MAX_PICTURE_PIXELS / 1000000);
    const size_t bytes = (size_t)(width * height) * channels;
    uint8_t *pixels = bytes < em_available_memory() ? calloc(bytes + 1, 1) : NULL;
    if (!pixels)
        return EM_OUT_OF_MEMORY(error);
    ask_for_huge_pages(pixels, bytes);
    *raster = (em_raster){.size = {(int)width, (int)height}, .channels = channels, .pixels = pixels};
    return EMTRI_OK;
}

void em_raster_free(em_raster *raster) {
    free(raster->pixels);
    *raster = (em_raster){0};
}

static int lay_on(int ground, int value, int alpha) {
    return (value * alpha + ground * (OPAQUE - alpha) + 127) / 255;
}

// White, unless the picture is so pale that it shows better on black, as a logo for a dark page does.
static int choose_ground(const uint8_t *rgba, size_t count) {
    int contrast_on_white = 0;
    int contrast_on_black = 0;
    for (size_t i = 0; i < count && contrast_on_white < FAINT_CONTRAST; i++, rgba += 4) {
        for (int channel = 0; channel < 3; channel++) {
            contrast_on_white = EM_MAX(contrast_on_white, WHITE - lay_on(WHITE, rgba[channel], rgba[3]));
            contrast_on_black = EM_MAX(contrast_on_black, lay_on(BLACK, rgba[channel], rgba[3]));
        }
    }
    return contrast_on_white < FAINT_CONTRAST && contrast_on_black > contrast_on_white ? BLACK : WHITE;
}

static bool is_opaque(const uint8_t *rgba, int count) {
    uint32_t common = UINT32_MAX;
    for (int i = 0; i < count; i++, rgba += 4) {
        uint32_t pixel;
        memcpy(&pixel, rgba, sizeof pixel);
        common &= pixel;
    }
    return ((const uint8_t *)&common)[3] == OPAQUE;
}

static void lay_row_on(int ground, uint8_t *rgba, int count) {
    for (int i = 0; i < count; i++, rgba += 4)
        if (rgba[3] != OPAQUE)
            for (int channel = 0; channel < 3; channel++)
                rgba[channel] = (uint8_t)lay_on(ground, rgba[channel], rgba[3]);
}

// Most screenshots have an alpha channel and no use for it.
void em_raster_flatten(em_raster *raster) {
    const em_extent size = raster->size;
    int y = raster->channels == 4 ? 0 : size.height;
    while (y < size.height && is_opaque(em_raster_at(raster, 0, y), size.width))
        y++;
    if (y == size.height)
        return;
    const int ground = choose_ground(raster->pixels, (size_t)size.width * size.height);
    for (; y < size.height; y++)
        lay_row_on(ground, em_raster_at(raster, 0, y), size.width);
}

em_view em_raster_upright(const em_raster *raster) {
    // The stored picture is mirrored first.
    static const struct {
        bool mirrors_x, mirrors_y, swaps_axes;
    } turns[] = {
        [2] = {true, false, false}, [3] = {true, true, false}, [4] = {false, true, false}, [5] = {false, false, true},
        [6] = {false, true, true},  [7] = {true, true, true},  [8] = {true, false, true},
    };
    const int turn = raster->orientation >= 2 && raster->orientation <= 8 ? raster->orientation : 1;
    const em_extent size = raster->size;
    em_view view = {size, raster->pixels, raster->channels, (ptrdiff_t)size.width * raster->channels};
    if (turns[turn].mirrors_x) {
        view.corner += (size.width - 1) * view.x_step;
        view.x_step = -view.x_step;
    }
    if (turns[turn].mirrors_y) {
        view.corner += (size.height - 1) * view.y_step;
        view.y_step = -view.y_step;
    }
    return turns[turn].swaps_axes ? (em_view){{size.height, size.width}, view.corner, view.y_step, view.x_step} : view;
}
