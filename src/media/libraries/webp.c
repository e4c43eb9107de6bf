// WebP, by libwebp.
#include "media/libraries/decoders.h"

#include <webp/decode.h>
#include <webp/demux.h>

// An animation's first frame may cover only part of the canvas, whose rest is transparent.
static emtri_status read_first_frame(em_raster *picture, const WebPDemuxer *file, emtri_error *error) {
    EM_TRY(em_raster_create(picture, WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH),
                            WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT), 4, error));
    WebPIterator frame;
    if (!WebPDemuxGetFrame(file, 1, &frame))
        return EM_DAMAGED_PICTURE(error, "WebP", "it has no frame");
    uint8_t *corner = em_raster_at(picture, frame.x_offset, frame.y_offset);
    const size_t room = em_raster_at(picture, 0, picture->size.height) - corner;
    const bool decoded =
        WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, corner, room, 4 * picture->size.width) != NULL;
    WebPDemuxReleaseIterator(&frame);
    return decoded ? EMTRI_OK : EM_DAMAGED_PICTURE(error, "WebP", "its pixels cannot be decoded");
}

static emtri_status read_orientation(int *orientation, const WebPDemuxer *file, emtri_error *error) {
    WebPChunkIterator exif;
    if (!WebPDemuxGetChunk(file, "EXIF", 1, &exif))
        return EMTRI_OK;
    const emtri_status status =
        em_read_exif_orientation(orientation, (em_string){(const char *)exif.chunk.bytes, exif.chunk.size}, error);
    WebPDemuxReleaseChunkIterator(&exif);
    return status;
}

emtri_status em_decode_webp(em_raster *picture, em_string bytes, emtri_error *error) {
    WebPDemuxer *file = WebPDemux(&(WebPData){(const uint8_t *)bytes.data, bytes.length});
    if (!file)
        return EM_DAMAGED_PICTURE(error, "WebP", "its chunks are not whole");
    emtri_status status = read_first_frame(picture, file, error);
    if (status == EMTRI_OK)
        status = read_orientation(&picture->orientation, file, error);
    WebPDemuxDelete(file);
    return status;
}
