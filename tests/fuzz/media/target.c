// A part's URL, or a picture's bytes, up to the pixels that the tower would get. The first four bytes choose the size.
#include "fuzz.h"
#include "media/picture.h"
#include "media/resize.h"
#include "media/sizing.h"
#include "media/url.h"

#include <arpa/inet.h>
#include <stdlib.h>

enum { PNG_SIGNATURE_BYTES = 8, PNG_WORD_BYTES = 4 };
enum { CHOICE_BYTES = 4, CELL_SIDE = 4, MIN_CELLS = 4, QUICK_PIXELS = 1 << 14 };

// A header may claim 200 million pixels, and filling them would take all of the run's time.
const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:max_allocation_size_mb=32";
}

static void check_size(em_extent fitted, em_size_rule rule) {
    REQUIRE(fitted.width >= CELL_SIDE && fitted.height >= CELL_SIDE);
    REQUIRE(fitted.width % CELL_SIDE == 0 && fitted.height % CELL_SIDE == 0);
    // Rounding up to the least size at most doubles each side, unless one is far below a cell.
    const bool is_enlarged = rule.max_long_side == 0 && EM_MIN(fitted.width, fitted.height) <= 2 * CELL_SIDE;
    REQUIRE(is_enlarged || fitted.width * fitted.height <= EM_MAX(rule.max_pixels, 4 * rule.min_pixels));
}

static void check_same_size_is_a_copy(em_view source) {
    emtri_error error;
    em_raster copy;
    REQUIRE(em_raster_create(&copy, source.size.width, source.size.height, 3, &error) == EMTRI_OK);
    REQUIRE(em_resize(&copy, source, &error) == EMTRI_OK);
    const int x = source.size.width - 1;
    for (int y = 0; y < source.size.height; y++)
        REQUIRE(memcmp(em_raster_at(&copy, x, y), source.corner + x * source.x_step + y * source.y_step, 3) == 0);
    em_raster_free(&copy);
}

static void resize(em_view source, em_size_rule rule) {
    emtri_error error = {0};
    em_extent fitted;
    if (!fuzz_accepted(em_fit_size(&fitted, source.size, rule, &error), &error))
        return;
    check_size(fitted, rule);
    if ((int64_t)source.size.width * source.size.height > QUICK_PIXELS)
        return;
    em_raster target;
    REQUIRE(em_raster_create(&target, fitted.width, fitted.height, 3, &error) == EMTRI_OK);
    REQUIRE(em_resize(&target, source, &error) == EMTRI_OK);
    em_raster_free(&target);
    check_same_size_is_a_copy(source);
}

static uint32_t checksum_of(const uint8_t *bytes, size_t count) {
    uint32_t sum = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        sum ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            sum = sum >> 1 ^ (sum & 1 ? 0xEDB88320 : 0);
    }
    return ~sum;
}

// A chunk is its data's length, its name, its data, and a checksum of the last two.
static void repair_png(uint8_t *file, size_t bytes) {
    for (size_t at = PNG_SIGNATURE_BYTES; at + 3 * PNG_WORD_BYTES <= bytes;) {
        uint32_t word;
        memcpy(&word, file + at, sizeof word);
        const size_t covered = PNG_WORD_BYTES + (size_t)ntohl(word);
        const size_t end = at + covered + 2 * PNG_WORD_BYTES;
        if (end > bytes)
            return;
        word = htonl(checksum_of(file + at + PNG_WORD_BYTES, covered));
        memcpy(file + end - PNG_WORD_BYTES, &word, sizeof word);
        at = end;
    }
}

static void take_picture(em_string bytes, em_size_rule rule) {
    emtri_error error = {0};
    char *file = malloc(EM_MAX(bytes.length, 1));
    REQUIRE(file);
    memcpy(file, bytes.data, bytes.length);
    if (bytes.length > 0 && file[0] == '\x89')
        repair_png((uint8_t *)file, bytes.length);
    em_raster picture;
    if (fuzz_accepted(em_decode_picture(&picture, (em_string){file, bytes.length}, &error), &error))
        resize(em_raster_upright(&picture), rule);
    free(file);
    em_raster_free(&picture);
}

static void take_url(em_string url, em_size_rule rule) {
    emtri_error error = {0};
    em_buffer content = {0};
    const em_url_kind kind = em_classify_url(url);
    if (kind == EM_URL_FILE && fuzz_accepted(em_read_file_url(&content, url, &error), &error))
        REQUIRE(content.length > 0 && strlen(content.data) == content.length);
    if (kind == EM_URL_DATA && fuzz_accepted(em_read_data_url(&content, url, &error), &error)) {
        REQUIRE(content.length <= url.length);
        take_picture(em_buffer_string(&content), rule);
    }
    em_buffer_free(&content);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size <= CHOICE_BYTES)
        return 0;
    const int cell_pixels = CELL_SIDE * CELL_SIDE;
    const em_size_rule rule = {.cell_side = CELL_SIDE,
                               .min_pixels = MIN_CELLS * cell_pixels,
                               .max_pixels = (MIN_CELLS + data[1]) * cell_pixels,
                               .max_long_side = data[2] * data[3]};
    const em_string rest = {(const char *)data + CHOICE_BYTES, size - CHOICE_BYTES};
    (data[0] % 2 ? take_url : take_picture)(rest, rule);
    return 0;
}
