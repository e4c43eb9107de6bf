// The fixed tables of the weight formats. A grid entry is a run of signed bytes, the first in the lowest byte.
#pragma once

#include <stdint.h>

extern const uint64_t em_grid_iq1[2048];
extern const uint64_t em_grid_iq2_xxs[256];
extern const uint64_t em_grid_iq2_xs[512];
extern const uint64_t em_grid_iq2_s[1024];
extern const uint32_t em_grid_iq3_xxs[256];
extern const uint32_t em_grid_iq3_s[512];
extern const int8_t em_values_iq4[16];
extern const int8_t em_values_e2m1_doubled[16];
