#include "media/picture.h"

#include "base/scan.h"
#include "media/libraries/decoders.h"

typedef struct {
    const char *name, *libraries;
    em_picture_decoder *decode; // NULL in a build without them
    const char *signature;
    size_t signature_offset;
} picture_format;

static const picture_format formats[] = {
    {"JPEG", "libjpeg and libexif", HAS_JPEG ? em_decode_jpeg : NULL, "\xFF\xD8\xFF", 0},
    {"PNG", "libpng and libexif", HAS_PNG ? em_decode_png : NULL, "\x89PNG", 0},
    {"GIF", "giflib", HAS_GIF ? em_decode_gif : NULL, "GIF8", 0},
    {"WebP", "libwebp and libexif", HAS_WEBP ? em_decode_webp : NULL, "WEBP", 8},
};

static const picture_format *recognise(em_string bytes) {
    for (const picture_format *format = formats; format < formats + EM_COUNT(formats); format++)
        if (bytes.length > format->signature_offset &&
            em_string_has_prefix(em_string_after(bytes, format->signature_offset), em_string_of(format->signature)))
            return format;
    return NULL;
}

emtri_status em_decode_picture(em_raster *picture, em_string bytes, emtri_error *error) {
    *picture = (em_raster){0};
    const picture_format *format = recognise(bytes);
    if (!format)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "this is no JPEG, PNG, WebP or GIF picture; convert it to one of them");
    if (!format->decode)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "this build reads no %s pictures; build Emtri again with %s installed",
                       format->name, format->libraries);
    EM_TRY(format->decode(picture, bytes, error));
    em_raster_flatten(picture);
    return EMTRI_OK;
}
