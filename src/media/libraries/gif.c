// GIF, by giflib. Frames after the first are not decoded, only checked for being whole.
#include "base/scan.h"
#include "media/libraries/decoders.h"

#include <gif_lib.h>

enum { MAX_SIDE = 0xFFFF };

typedef struct {
    GifFileType *codec;
    em_string unread;
    int transparent_index;
    emtri_error *error;
} gif_reader;

static int read_bytes(GifFileType *codec, GifByteType *out, int count) {
    gif_reader *reader = codec->UserData;
    const size_t length = EM_MIN((size_t)count, reader->unread.length);
    memcpy(out, reader->unread.data, length);
    reader->unread = em_string_after(reader->unread, length);
    return (int)length;
}

static emtri_status fail(const gif_reader *reader, int code) {
    const char *cause = GifErrorString(code);
    return EM_DAMAGED_PICTURE(reader->error, "GIF", cause && reader->unread.length > 0 ? cause : "it ends too soon");
}

static emtri_status check(const gif_reader *reader, int result) {
    return result == GIF_OK ? EMTRI_OK : fail(reader, reader->codec->Error);
}

static emtri_status read_extension(gif_reader *reader) {
    int kind;
    GifByteType *block; // its length, then its bytes
    EM_TRY(check(reader, DGifGetExtension(reader->codec, &kind, &block)));
    GraphicsControlBlock control;
    if (kind == GRAPHICS_EXT_FUNC_CODE && block && DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
        reader->transparent_index = control.TransparentColor;
    while (block)
        EM_TRY(check(reader, DGifGetExtensionNext(reader->codec, &block)));
    return EMTRI_OK;
}

static emtri_status read_row(gif_reader *reader, const ColorMapObject *palette, uint8_t *rgba) {
    GifPixelType indices[MAX_SIDE];
    const int width = reader->codec->Image.Width;
    EM_TRY(check(reader, DGifGetLine(reader->codec, indices, width)));
    for (int x = 0; x < width; x++, rgba += 4) {
        const GifColorType colour = indices[x] < palette->ColorCount ? palette->Colors[indices[x]] : (GifColorType){0};
        rgba[0] = colour.Red;
        rgba[1] = colour.Green;
        rgba[2] = colour.Blue;
        rgba[3] = indices[x] == reader->transparent_index ? 0 : 255;
    }
    return EMTRI_OK;
}

static emtri_status read_frame(gif_reader *reader, em_raster *picture) {
    static const struct { int first_row, row_step; } interlaced_passes[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}};
    const GifFileType *codec = reader->codec;
    const GifImageDesc *frame = &codec->Image;
    const ColorMapObject *palette = frame->ColorMap ? frame->ColorMap : codec->SColorMap;
    if (!palette)
        return fail(reader, D_GIF_ERR_NO_COLOR_MAP);
    if (frame->Width < 1 || frame->Height < 1)
        return fail(reader, D_GIF_ERR_IMAGE_DEFECT);
    EM_TRY(em_raster_create(picture, EM_MAX(codec->SWidth, frame->Left + frame->Width),
                            EM_MAX(codec->SHeight, frame->Top + frame->Height), 4, reader->error));
    for (size_t pass = 0; pass < (frame->Interlace ? EM_COUNT(interlaced_passes) : 1); pass++) {
        const int row_step = frame->Interlace ? interlaced_passes[pass].row_step : 1;
        for (int y = interlaced_passes[pass].first_row; y < frame->Height; y += row_step)
            EM_TRY(read_row(reader, palette, em_raster_at(picture, frame->Left, frame->Top + y)));
    }
    return EMTRI_OK;
}

static emtri_status skip_frame(gif_reader *reader) {
    int code_bits;
    GifByteType *block;
    EM_TRY(check(reader, DGifGetCode(reader->codec, &code_bits, &block)));
    while (block)
        EM_TRY(check(reader, DGifGetCodeNext(reader->codec, &block)));
    return EMTRI_OK;
}

// Some writers leave out the closing byte, so a file may end after any whole frame.
static emtri_status read_records(gif_reader *reader, em_raster *picture) {
    while (!picture->pixels || reader->unread.length > 0) {
        GifRecordType record;
        EM_TRY(check(reader, DGifGetRecordType(reader->codec, &record)));
        if (record == TERMINATE_RECORD_TYPE)
            return picture->pixels ? EMTRI_OK : fail(reader, D_GIF_ERR_NO_IMAG_DSCR);
        if (record == EXTENSION_RECORD_TYPE) {
            EM_TRY(read_extension(reader));
        } else {
            EM_TRY(check(reader, DGifGetImageHeader(reader->codec)));
            EM_TRY(picture->pixels ? skip_frame(reader) : read_frame(reader, picture));
        }
    }
    return EMTRI_OK;
}

emtri_status em_decode_gif(em_raster *picture, em_string bytes, emtri_error *error) {
    gif_reader reader = {.unread = bytes, .transparent_index = NO_TRANSPARENT_COLOR, .error = error};
    int code = 0;
    reader.codec = DGifOpen(&reader, read_bytes, &code);
    if (!reader.codec)
        return fail(&reader, code);
    const emtri_status status = read_records(&reader, picture);
    DGifCloseFile(reader.codec, &code);
    return status;
}
