// The plain decoders and encoders behind the table of weight types.
#pragma once

#include "format/weight_type.h"

em_decode_fn em_decode_f32, em_decode_f16, em_decode_bf16;
em_decode_fn em_decode_q4_0, em_decode_q4_1, em_decode_q5_0, em_decode_q5_1, em_decode_q8_0;
em_decode_fn em_decode_q2_k, em_decode_q3_k, em_decode_q4_k, em_decode_q5_k, em_decode_q6_k;
em_decode_fn em_decode_iq4_nl, em_decode_iq4_xs, em_decode_mxfp4, em_decode_nvfp4, em_decode_tq2_0;
em_decode_fn em_decode_iq1_s, em_decode_iq1_m, em_decode_iq2_xxs, em_decode_iq2_xs, em_decode_iq2_s;
em_decode_fn em_decode_iq3_xxs, em_decode_iq3_s;

em_encode_fn em_encode_f32, em_encode_f16, em_encode_q8_0, em_encode_q4_0;
