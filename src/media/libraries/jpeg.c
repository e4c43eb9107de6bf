// JPEG, by libjpeg.
#include "base/scan.h"
#include "media/libraries/decoders.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

// A progressive file has about ten scans. Each is a pass over the whole picture, however few bytes it has.
enum { MAX_SCANS = 100 };

typedef struct {
    struct jpeg_decompress_struct codec; // first, so that the callbacks' pointer is this one
    struct jpeg_error_mgr messages;
    struct jpeg_progress_mgr progress;
    jmp_buf failure;
    char cause[JMSG_LENGTH_MAX];
} jpeg_reader;

static void fail(j_common_ptr codec) {
    jpeg_reader *reader = (jpeg_reader *)codec;
    codec->err->format_message(codec, reader->cause);
    longjmp(reader->failure, 1);
}

// After these warnings libjpeg would make up the missing pixels. The others are about quirks that cameras have.
static void fail_if_pixels_are_lost(j_common_ptr codec, int level) {
    const int code = codec->err->msg_code;
    if (level < 0 &&
        (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        fail(codec);
}

static void limit_scans(j_common_ptr codec) {
    jpeg_reader *reader = (jpeg_reader *)codec;
    if (reader->codec.input_scan_number <= MAX_SCANS)
        return;
    snprintf(reader->cause, sizeof reader->cause, "it has more than %d scans", MAX_SCANS);
    longjmp(reader->failure, 1);
}

static emtri_status read_orientation(int *orientation, jpeg_saved_marker_ptr marker, emtri_error *error) {
    for (; marker; marker = marker->next) {
        const em_string block = {(const char *)marker->data, marker->data_length};
        if (em_string_has_prefix(block, EM_EXIF_HEADER))
            return em_read_exif_orientation(orientation, block, error);
    }
    return EMTRI_OK;
}

// Files hold inks inverted, as Photoshop wrote them: 255 is no ink.
static void inks_to_rgb(em_raster *picture) {
    uint8_t *pixels = picture->pixels;
    for (size_t i = 0; i < (size_t)picture->size.width * picture->size.height; i++) {
        const int black = pixels[4 * i + 3];
        for (int channel = 0; channel < 3; channel++)
            pixels[3 * i + channel] = (uint8_t)((pixels[4 * i + channel] * black + 127) / 255);
    }
    picture->channels = 3;
}

static emtri_status read_picture(jpeg_reader *reader, em_raster *picture, em_string bytes, emtri_error *error) {
    j_decompress_ptr codec = &reader->codec;
    jpeg_create_decompress(codec);
    codec->progress = &reader->progress;
    jpeg_mem_src(codec, (const uint8_t *)bytes.data, bytes.length);
    jpeg_save_markers(codec, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(codec, TRUE);
    const bool has_inks = codec->num_components == 4;
    EM_TRY(em_raster_create(picture, codec->image_width, codec->image_height, has_inks ? 4 : 3, error));
    EM_TRY(read_orientation(&picture->orientation, codec->marker_list, error));
    codec->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(codec);
    while (codec->output_scanline < codec->output_height) {
        JSAMPROW row = em_raster_at(picture, 0, (int)codec->output_scanline);
        jpeg_read_scanlines(codec, &row, 1);
    }
    if (has_inks)
        inks_to_rgb(picture);
    return EMTRI_OK;
}

// A function of its own, so that a jump lands where no local variable has changed.
static emtri_status catch_failure(jpeg_reader *reader, em_raster *picture, em_string bytes, emtri_error *error) {
    if (setjmp(reader->failure))
        return EM_DAMAGED_PICTURE(error, "JPEG", reader->cause);
    return read_picture(reader, picture, bytes, error);
}

emtri_status em_decode_jpeg(em_raster *picture, em_string bytes, emtri_error *error) {
    jpeg_reader reader = {.progress.progress_monitor = limit_scans};
    reader.codec.err = jpeg_std_error(&reader.messages);
    reader.messages.error_exit = fail;
    reader.messages.emit_message = fail_if_pixels_are_lost;
    const emtri_status status = catch_failure(&reader, picture, bytes, error);
    jpeg_destroy_decompress(&reader.codec);
    return status;
}
