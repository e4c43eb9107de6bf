// PNG, by libpng. Gamma and colour profiles are not applied, and 16 bits lose their low byte, as in Pillow.
#include "base/scan.h"
#include "media/libraries/decoders.h"

#include <png.h>

typedef struct {
    png_structp codec;
    png_infop info;
    em_string unread;
    emtri_error *error;
} png_reader;

static void fail(png_structp codec, const char *cause) {
    const png_reader *reader = png_get_error_ptr(codec);
    (void)EM_DAMAGED_PICTURE(reader->error, "PNG", cause);
    png_longjmp(codec, 1);
}

static void ignore_warning(png_structp codec, const char *message) {
    (void)codec;
    (void)message;
}

static void read_bytes(png_structp codec, png_bytep out, size_t count) {
    png_reader *reader = png_get_io_ptr(codec);
    if (count > reader->unread.length)
        png_error(codec, "it ends too soon");
    memcpy(out, reader->unread.data, count);
    reader->unread = em_string_after(reader->unread, count);
}

// Compressed text and profiles could take long to inflate, and nothing here needs them.
static void skip_needless_chunks(png_structp codec) {
    png_set_keep_unknown_chunks(codec, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(codec, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
}

static emtri_status read_picture(png_reader *reader, em_raster *picture) {
    png_structp codec = reader->codec;
    png_infop info = reader->info;
    png_set_read_fn(codec, reader, read_bytes);
    skip_needless_chunks(codec);
    png_read_info(codec, info);
    png_set_expand(codec);
    png_set_strip_16(codec);
    png_set_gray_to_rgb(codec);
    const int passes = png_set_interlace_handling(codec);
    png_read_update_info(codec, info);
    EM_TRY(em_raster_create(picture, png_get_image_width(codec, info), png_get_image_height(codec, info),
                            png_get_channels(codec, info), reader->error));
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < picture->size.height; y++)
            png_read_row(codec, em_raster_at(picture, 0, y), NULL);
    png_read_end(codec, info);

    png_uint_32 exif_bytes;
    png_bytep exif;
    if (!png_get_eXIf_1(codec, info, &exif_bytes, &exif))
        return EMTRI_OK;
    return em_read_exif_orientation(&picture->orientation, (em_string){(const char *)exif, exif_bytes}, reader->error);
}

// A function of its own, so that a jump lands where no local variable has changed.
static emtri_status catch_failure(png_reader *reader, em_raster *picture) {
    if (setjmp(png_jmpbuf(reader->codec)))
        return EMTRI_ERROR_FILE;
    return read_picture(reader, picture);
}

emtri_status em_decode_png(em_raster *picture, em_string bytes, emtri_error *error) {
    png_reader reader = {.unread = bytes, .error = error};
    reader.codec = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, fail, ignore_warning);
    reader.info = png_create_info_struct(reader.codec);
    const emtri_status status = reader.info ? catch_failure(&reader, picture) : EM_OUT_OF_MEMORY(error);
    png_destroy_read_struct(&reader.codec, &reader.info, NULL);
    return status;
}
