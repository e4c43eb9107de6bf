// One decoder for each picture format. Each is built only where its library is installed.
#pragma once

#include "base/util.h"
#include "media/raster.h"

// Gives the pixels as they are stored, with the file's orientation. The caller frees `*picture`, after a failure too.
typedef emtri_status em_picture_decoder(em_raster *picture, em_string bytes, emtri_error *error);

em_picture_decoder em_decode_jpeg, em_decode_png, em_decode_webp, em_decode_gif;

#define EM_DAMAGED_PICTURE(error, format, cause)                                                                       \
    EM_FAIL(error, EMTRI_ERROR_FILE, "the " format " picture is damaged or cut off (%s)", cause)

// What opens the EXIF block of a JPEG file. In other formats it may be missing.
#define EM_EXIF_HEADER ((em_string){"Exif\0\0", 6})

// Leaves `*orientation` as it is if the block has none or cannot be understood, as viewers do.
emtri_status em_read_exif_orientation(int *orientation, em_string block, emtri_error *error);
