// From the bytes of a JPEG, PNG, WebP or GIF file to opaque pixels. Of an animation, the first frame is taken.
#pragma once

#include "base/util.h"
#include "media/raster.h"

// Free `*picture` after a failure too.
emtri_status em_decode_picture(em_raster *picture, em_string bytes, emtri_error *error);
