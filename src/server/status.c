// The endpoints that describe the server, in llama-server's shapes. None shows any text of a request.
#include "handlers.h"

#include <stdlib.h>

static int context_of(const em_server *server) {
    return emtri_service_describe(server->service)->context;
}

static bool has_vision(const em_server *server) {
    return server->options.model->mmproj_path != NULL;
}

enum MHD_Result em_handle_health(em_exchange *exchange) {
    if (emtri_service_check(exchange->server->service, NULL) == EMTRI_OK)
        return em_respond_json(exchange, json_pack("{s:s}", "status", "ok"));
    // The cause may name files and hosts, and this door needs no key.
    em_set_problem(&exchange->problem, MHD_HTTP_SERVICE_UNAVAILABLE,
                   "the model has failed; any request gives the cause");
    return em_respond_problem(exchange);
}

// As llama-server and OpenRouter have it.
static json_t *describe_modalities(const em_server *server) {
    json_t *inputs = has_vision(server) ? json_pack("[s, s, s]", "text", "image", "video") : json_pack("[s]", "text");
    return json_pack("{s:o, s:[s]}", "input_modalities", inputs, "output_modalities", "text");
}

// It has the members of OpenAI's and of Anthropic's model, and the context under llama-server's and vLLM's names.
static json_t *describe_model(const em_server *server) {
    const emtri_model_info *model = server->options.model;
    const char *alias = server->options.alias;
    json_t *meta = json_pack("{s:i, s:i, s:i, s:i, s:I, s:I}", "n_vocab", model->vocabulary, "n_ctx",
                             context_of(server), "n_ctx_train", model->trained_context, "n_embd", model->width,
                             "n_params", (json_int_t)model->parameters, "size", (json_int_t)model->weight_bytes);
    return json_pack("{s:s, s:s, s:s, s:s, s:I, s:s, s:i, s:o, s:o}", "id", alias, "object", "model", "type", "model",
                     "display_name", alias, "created", (json_int_t)server->started, "owned_by", "emtri",
                     "max_model_len", context_of(server), "meta", meta, "architecture", describe_modalities(server));
}

enum MHD_Result em_handle_model(em_exchange *exchange) {
    return em_respond_json(exchange, describe_model(exchange->server));
}

enum MHD_Result em_handle_models(em_exchange *exchange) {
    return em_respond_json(exchange, json_pack("{s:s, s:[o], s:b}", "object", "list", "data",
                                               describe_model(exchange->server), "has_more", false));
}

static json_t *describe_defaults(const emtri_request_options *defaults) {
    const emtri_sampling sampling = defaults->sampling ? *defaults->sampling : emtri_sampling_defaults();
    return json_pack("{s:f, s:i, s:f, s:f, s:f, s:f, s:f, s:i, s:I, s:i}", "temperature", sampling.temperature, "top_k",
                     sampling.top_k, "top_p", sampling.top_p, "min_p", sampling.min_p, "repeat_penalty",
                     sampling.repeat_penalty, "presence_penalty", sampling.presence_penalty, "frequency_penalty",
                     sampling.frequency_penalty, "repeat_last_n", sampling.penalty_window, "seed",
                     (json_int_t)sampling.seed, "n_predict", defaults->max_tokens > 0 ? defaults->max_tokens : -1);
}

enum MHD_Result em_handle_props(em_exchange *exchange) {
    const em_server *server = exchange->server;
    const emtri_service_stats stats = emtri_service_read_stats(server->service, NULL, 0);
    json_t *settings =
        json_pack("{s:i, s:o}", "n_ctx", context_of(server), "params", describe_defaults(&server->options.defaults));
    return em_respond_json(
        exchange, json_pack("{s:o, s:i, s:s, s:s, s:{s:b, s:b, s:b}, s:s+}", "default_generation_settings", settings,
                            "total_slots", stats.slots, "model_alias", server->options.alias, "model_family",
                            server->options.model->family, "modalities", "vision", has_vision(server), "video",
                            has_vision(server), "audio", false, "build_info", "emtri ", emtri_version()));
}

static json_t *describe_slot(int id, const emtri_slot *slot, int context) {
    return json_pack("{s:i, s:i, s:b, s:i, s:i, s:i, s:i}", "id", id, "n_ctx", context, "is_processing", slot->busy,
                     "n_prompt_tokens", slot->prompt_tokens, "n_prompt_tokens_cache", slot->reused_tokens,
                     "n_prompt_tokens_processed", slot->evaluated_tokens, "n_decoded", slot->generated_tokens);
}

enum MHD_Result em_handle_slots(em_exchange *exchange) {
    const em_server *server = exchange->server;
    const int count = emtri_service_read_stats(server->service, NULL, 0).slots;
    emtri_slot *slots = calloc(count, sizeof *slots);
    if (!slots)
        return em_respond_out_of_memory(exchange);
    emtri_service_read_stats(server->service, slots, count);
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        list = em_with_item(list, describe_slot(i, &slots[i], context_of(server)));
    free(slots);
    return em_respond_json(exchange, list);
}

// What llama-server has too bears its name, so that a dashboard made for it works.
static void write_metrics(em_text *out, const emtri_service_stats *stats, const em_server *server) {
    const emtri_media_loader_stats media = emtri_media_loader_read_stats(server->options.loader);
    const struct {
        const char *name, *type, *help;
        double value;
    } metrics[] = {
        {"llamacpp:prompt_tokens_total", "counter", "Prompt tokens that were evaluated.",
         (double)(stats->prompt_tokens - stats->reused_tokens)},
        {"llamacpp:prompt_seconds_total", "counter", "Time spent on prompts.", stats->prompt_seconds},
        {"llamacpp:tokens_predicted_total", "counter", "Tokens generated.", (double)stats->generated_tokens},
        {"llamacpp:tokens_predicted_seconds_total", "counter", "Time spent generating.", stats->generation_seconds},
        {"llamacpp:n_decode_total", "counter", "Steps of the engine.", (double)stats->steps},
        {"llamacpp:spec_decode_num_draft_tokens_total", "counter", "Guessed tokens that were evaluated.",
         (double)stats->drafts.drafted},
        {"llamacpp:spec_decode_num_accepted_tokens_total", "counter", "Those that were right.",
         (double)stats->drafts.accepted},
        {"llamacpp:spec_decode_num_drafts_total", "counter", "Drafts that were checked.", (double)stats->drafts.checks},
        {"llamacpp:requests_processing", "gauge", "Requests that are running.", stats->running},
        {"llamacpp:requests_deferred", "gauge", "Requests that are waiting.", stats->waiting},
        {"emtri:requests_total", "counter", "Requests accepted.", (double)stats->requests},
        {"emtri:preemptions_total", "counter", "Requests that gave way in a full pool.", (double)stats->preemptions},
        {"emtri:prompt_tokens_cached_total", "counter", "Prompt tokens from the cache.", (double)stats->reused_tokens},
        {"emtri:pool_tokens", "gauge", "Tokens that running requests may hold.", (double)stats->pool_tokens},
        {"emtri:pool_used_tokens", "gauge", "Tokens that running requests hold.", (double)stats->used_tokens},
        {"emtri:cache_ram_tokens", "gauge", "Tokens of the prefix cache in memory.", (double)stats->cached_tokens},
        {"emtri:cache_disk_tokens", "gauge", "Tokens of the prefix cache on disk.", (double)stats->disk_tokens},
        {"emtri:connections", "gauge", "Open HTTP connections.", atomic_load(&server->connections)},
        {"emtri:body_bytes", "gauge", "Size of the bodies of open requests.",
         (double)atomic_load(&server->bodies.total_bytes)},
        {"emtri:media_decoded_total", "counter", "Pictures and videos that were decoded.", (double)media.decoded},
        {"emtri:media_reused_total", "counter", "Those that had been decoded before.", (double)media.reused},
        {"emtri:media_cache_bytes", "gauge", "Size of the decoded ones that are kept.", (double)media.cached_bytes},
    };
    for (size_t i = 0; i < sizeof metrics / sizeof *metrics; i++) {
        em_text_format(out, "# HELP %s %s\n", metrics[i].name, metrics[i].help);
        em_text_format(out, "# TYPE %s %s\n", metrics[i].name, metrics[i].type);
        em_text_format(out, "%s %.15g\n", metrics[i].name, metrics[i].value);
    }
}

enum MHD_Result em_handle_metrics(em_exchange *exchange) {
    em_text text = {0};
    const emtri_service_stats stats = emtri_service_read_stats(exchange->server->service, NULL, 0);
    write_metrics(&text, &stats, exchange->server);
    return em_respond_text(exchange, "text/plain; version=0.0.4; charset=utf-8", &text);
}
