#include "format/weight_type.h"

#include "base/util.h"
#include "format/blocks.h"
#include "format/codecs.h"

static const em_weight_type types[] = {
    {EM_F32, "F32", 1, sizeof(float), em_decode_f32, em_encode_f32},
    {EM_F16, "F16", 1, sizeof(uint16_t), em_decode_f16, em_encode_f16},
    {EM_BF16, "BF16", 1, sizeof(uint16_t), em_decode_bf16, NULL},
    {EM_Q4_0, "Q4_0", 32, sizeof(em_block_q4_0), em_decode_q4_0, em_encode_q4_0},
    {EM_Q4_1, "Q4_1", 32, sizeof(em_block_q4_1), em_decode_q4_1, NULL},
    {EM_Q5_0, "Q5_0", 32, sizeof(em_block_q5_0), em_decode_q5_0, NULL},
    {EM_Q5_1, "Q5_1", 32, sizeof(em_block_q5_1), em_decode_q5_1, NULL},
    {EM_Q8_0, "Q8_0", 32, sizeof(em_block_q8_0), em_decode_q8_0, em_encode_q8_0},
    {EM_IQ4_NL, "IQ4_NL", 32, sizeof(em_block_q4_0), em_decode_iq4_nl, NULL},
    {EM_MXFP4, "MXFP4", 32, sizeof(em_block_mxfp4), em_decode_mxfp4, NULL},
    {EM_NVFP4, "NVFP4", 64, sizeof(em_block_nvfp4), em_decode_nvfp4, NULL},
    {EM_Q2_K, "Q2_K", 256, sizeof(em_block_q2_k), em_decode_q2_k, NULL},
    {EM_Q3_K, "Q3_K", 256, sizeof(em_block_q3_k), em_decode_q3_k, NULL},
    {EM_Q4_K, "Q4_K", 256, sizeof(em_block_q4_k), em_decode_q4_k, NULL},
    {EM_Q5_K, "Q5_K", 256, sizeof(em_block_q5_k), em_decode_q5_k, NULL},
    {EM_Q6_K, "Q6_K", 256, sizeof(em_block_q6_k), em_decode_q6_k, NULL},
    {EM_IQ4_XS, "IQ4_XS", 256, sizeof(em_block_iq4_xs), em_decode_iq4_xs, NULL},
    {EM_TQ2_0, "TQ2_0", 256, sizeof(em_block_tq2_0), em_decode_tq2_0, NULL},
    {EM_IQ1_S, "IQ1_S", 256, sizeof(em_block_iq1_s), em_decode_iq1_s, NULL},
    {EM_IQ1_M, "IQ1_M", 256, sizeof(em_block_iq1_m), em_decode_iq1_m, NULL},
    {EM_IQ2_XXS, "IQ2_XXS", 256, sizeof(em_block_iq2_xxs), em_decode_iq2_xxs, NULL},
    {EM_IQ2_XS, "IQ2_XS", 256, sizeof(em_block_iq2_xs), em_decode_iq2_xs, NULL},
    {EM_IQ2_S, "IQ2_S", 256, sizeof(em_block_iq2_s), em_decode_iq2_s, NULL},
    {EM_IQ3_XXS, "IQ3_XXS", 256, sizeof(em_block_iq3_xxs), em_decode_iq3_xxs, NULL},
    {EM_IQ3_S, "IQ3_S", 256, sizeof(em_block_iq3_s), em_decode_iq3_s, NULL},
};

const em_weight_type *em_weight_type_by_id(uint32_t id) {
    for (size_t i = 0; i < EM_COUNT(types); i++)
        if (types[i].id == id)
            return &types[i];
    return NULL;
}

const char *em_foreign_type_note(uint32_t id) {
    if (id >= 160 && id <= 164)
        return " (Sparsa's private format)";
    if (id >> 12 == 0x47565)
        return " (a private vector-quantised format)";
    if (id >= 133 && id < 400)
        return " (probably one of ik_llama.cpp's own)";
    return "";
}
