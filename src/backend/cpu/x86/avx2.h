// The AVX2 kernels. They also use FMA, F16C and BMI2, so call this only on a processor that has them.
#pragma once

#include "backend/cpu/kernels.h"

void em_kernels_add_avx2(em_kernels *kernels);
