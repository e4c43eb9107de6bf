#include "convert/config.h"

#include "base/scan.h"

#include <limits.h>

const json_t *em_setting(const json_t *section, const char *key) {
    static const char *const objects[] = {"sparse_attention_config", "rope_parameters", "rope_scaling",
                                          "img_token_compression_config"};
    const json_t *value = NULL;
    for (size_t i = 0; i < EM_COUNT(objects) && (!value || json_is_null(value)); i++)
        value = json_object_get(json_object_get(section, objects[i]), key);
    if (!value || json_is_null(value))
        value = json_object_get(section, key);
    return json_is_null(value) ? NULL : value;
}

emtri_status em_read_count_setting(int *value, const em_config *config, const json_t *section, const char *key,
                                   const char *other_key, emtri_error *error) {
    const json_t *found = em_setting(section, key);
    if (!found && other_key)
        found = em_setting(section, other_key);
    const double number = found ? json_number_value(found) : *value;
    if (number < 1 || number > INT_MAX || number != (int)number)
        return EM_BAD_CONFIG(config, error, "%s %s", key, found ? "must be a positive integer" : "is missing");
    *value = (int)number;
    return EMTRI_OK;
}

emtri_status em_read_number_setting(double *value, const em_config *config, const json_t *section, const char *key,
                                    emtri_error *error) {
    const json_t *found = em_setting(section, key);
    if (found)
        *value = json_number_value(found);
    if (*value <= 0)
        return EM_BAD_CONFIG(config, error, "%s %s", key, found ? "must be a positive number" : "is missing");
    return EMTRI_OK;
}

// ---- What the engine does not compute ----

static emtri_status check_class(const em_config *config, emtri_error *error) {
    em_string name = em_json_string(json_array_get(json_object_get(config->root, "architectures"), 0));
    if (!name.data)
        name = em_json_string(json_object_get(config->root, "model_type"));
    if (!name.data)
        return EM_BAD_CONFIG(config, error, "%s", "it names no architecture");
    if (!em_string_has_prefix(name, em_string_of("MiniMaxM3")) &&
        !em_string_has_prefix(name, em_string_of("minimax_m3")))
        return EM_BAD_CONFIG(config, error,
                             "the architecture is %.*s, and Emtri converts only MiniMax-M3 and M3.1-Flash",
                             EM_SHOW(name));
    if (json_is_true(em_setting(config->text, "sparse_enable_kv_share")))
        return EM_BAD_CONFIG(
            config, error, "%s",
            "sparse_enable_kv_share is set, as in M3.1-Pro, which is another design that Emtri does not run");
    return EMTRI_OK;
}

// So that 1 and 1.0 are spelt alike.
static void spell(em_buffer *text, const json_t *value) {
    if (!json_is_number(value)) {
        em_json_write(text, (json_t *)value);
        return;
    }
    char number[32];
    snprintf(number, sizeof number, "%.15g", json_number_value(value));
    em_buffer_append_text(text, number);
}

static emtri_status check_fixed_setting(const em_config *config, const em_fixed_setting *setting, const json_t *value,
                                        emtri_error *error) {
    em_buffer text = {0};
    spell(&text, value);
    const em_string spelt = em_buffer_string(&text);
    const bool is_allowed =
        em_string_is(spelt, setting->value) || (setting->other_value && em_string_is(spelt, setting->other_value));
    emtri_status status = em_buffer_status(&text, error);
    if (status == EMTRI_OK && !is_allowed)
        status = EM_BAD_CONFIG(config, error, "%s is %.*s, and Emtri runs only models in which it is %s", setting->key,
                               EM_SHOW(spelt), setting->value);
    em_buffer_free(&text);
    return status;
}

emtri_status em_check_fixed_settings(const em_config *config, const json_t *section, const em_fixed_setting *settings,
                                     size_t count, emtri_error *error) {
    for (const em_fixed_setting *setting = settings; setting < settings + count; setting++) {
        const json_t *value = em_setting(section, setting->key);
        if (value)
            EM_TRY(check_fixed_setting(config, setting, value, error));
    }
    return EMTRI_OK;
}

static const em_fixed_setting fixed_text_settings[] = {
    {"sparse_enable_kv_share", .value = "false"},
    {"sparse_enable_vo_rope", .value = "false"},
    {"sparse_enable_estimate_lse", .value = "false"},
    {"sparse_kvshare_value_drop_rope_dim", .value = "false"},
    {"use_sparse_attention", .value = "true"},
    {"sparse_score_type", .value = "\"max\""},
    {"sparse_init_block", .value = "0"},
    {"use_gemma_norm", .value = "true"},
    {"use_qk_norm", .value = "true"},
    {"qk_norm_type", .value = "\"per_head\""},
    {"attention_output_gate", .value = "false"},
    {"hidden_act", "\"swigluoai\"", "\"silu\""}, // transformers writes the second, and still computes the first
    {"scoring_func", .value = "\"sigmoid\""},
    {"use_routing_bias", .value = "true"},
    {"tie_word_embeddings", .value = "false"},
    {"rope_type", .value = "\"default\""},
    {"type", .value = "\"default\""}, // the older name, in rope_scaling
};

emtri_status em_config_load(em_config *config, const char *folder, emtri_error *error) {
    *config = (em_config){.folder = folder};
    EM_TRY(em_require_json_file(&config->root, folder, "config.json", error));
    const json_t *text = em_setting(config->root, "text_config");
    config->text = text ? text : config->root;
    config->vision = em_setting(config->root, "vision_config");
    return EMTRI_OK;
}

emtri_status em_config_read(em_config *config, const char *folder, emtri_error *error) {
    EM_TRY(em_config_load(config, folder, error));
    EM_TRY(check_class(config, error));
    const size_t count = EM_COUNT(fixed_text_settings);
    EM_TRY(em_check_fixed_settings(config, config->text, fixed_text_settings, count, error));
    return em_check_fixed_settings(config, config->root, fixed_text_settings, count, error);
}
