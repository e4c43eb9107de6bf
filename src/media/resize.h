// Bicubic resizing with antialiasing. It gives the same bytes as Pillow's.
#pragma once

#include "media/raster.h"

// `target` has its size, three channels and its memory.
emtri_status em_resize(const em_raster *target, em_view source, emtri_error *error);
