// The endpoints that read a request and run no model: tokens to and from text, the prompt's text and its length.
#include "handlers.h"

// Writes the answer's JSON. False with a problem.
typedef bool answer_writer(em_text *out, const emtri_request *request, const em_server *server, em_problem *problem);

static enum MHD_Result answer_with(em_exchange *exchange, answer_writer *write, bool needs_media) {
    em_text out = {0};
    emtri_request *request = em_read_request(exchange, true);
    const bool is_ready = request && (!needs_media || em_load_media(exchange, request));
    sem_wait(&exchange->server->readers);
    const bool written = is_ready && write(&out, request, exchange->server, &exchange->problem);
    emtri_request_free(request);
    sem_post(&exchange->server->readers);
    if (written)
        return em_respond_text(exchange, EM_JSON_TYPE, &out);
    em_text_free(&out);
    return em_respond_problem(exchange);
}

// As in llama-server, a piece that is no whole text is a list of bytes.
static json_t *describe_piece(const emtri_vocabulary *vocabulary, int32_t token) {
    size_t length;
    const char *bytes = emtri_token_bytes(vocabulary, token, &length);
    json_t *piece = em_repaired_string(bytes, length);
    if (json_string_length(piece) > length) { // U+FFFD is longer than the byte that it stands for
        json_decref(piece);
        piece = em_byte_list(bytes, length);
    }
    return json_pack("{s:i, s:o}", "id", token, "piece", piece);
}

// Item by item, since a list of millions would take much memory as one JSON value.
static bool write_tokens(em_text *out, const emtri_request *request, const em_server *server, em_problem *problem) {
    (void)problem;
    em_text_put(out, "{\"tokens\":[");
    for (int i = 0; i < request->token_count; i++) {
        const int32_t token = request->tokens[i];
        em_text_put(out, i > 0 ? "," : "");
        if (request->with_pieces)
            em_text_json(out, describe_piece(server->options.vocabulary, token));
        else
            em_text_format(out, "%d", token);
    }
    em_text_put(out, "]}");
    return true;
}

static bool write_content(em_text *out, const emtri_request *request, const em_server *server, em_problem *problem) {
    (void)problem;
    em_text bytes = {0};
    for (int i = 0; i < request->token_count; i++) {
        size_t length;
        const char *piece = emtri_token_bytes(server->options.vocabulary, request->tokens[i], &length);
        em_text_add(&bytes, piece, length);
    }
    json_t *content = bytes.failed ? NULL : em_repaired_string(em_text_bytes(&bytes), bytes.length);
    em_text_free(&bytes);
    em_text_json(out, json_pack("{s:o}", "content", content));
    return true;
}

static bool write_prompt(em_text *out, const emtri_request *request, const em_server *server, em_problem *problem) {
    char *text;
    size_t length;
    if (!em_succeeded(problem, emtri_prompt_text(server->options.vocabulary, request->conversation, &text, &length,
                                                 &problem->error)))
        return false;
    em_text_json(out, json_pack("{s:s%}", "prompt", text, length));
    emtri_free(text);
    return true;
}

static bool write_count(em_text *out, const emtri_request *request, const em_server *server, em_problem *problem) {
    int32_t *tokens;
    int count;
    if (!em_succeeded(problem,
                      emtri_service_scoped_prompt_tokens(server->service, request->conversation,
                                                         request->reply.cache_scope, &tokens, &count, &problem->error)))
        return false;
    emtri_free(tokens);
    em_text_json(out, json_pack("{s:s, s:i}", "object", "response.input_tokens", "input_tokens", count));
    return true;
}

enum MHD_Result em_handle_tokenize(em_exchange *exchange) {
    return answer_with(exchange, write_tokens, false);
}

enum MHD_Result em_handle_detokenize(em_exchange *exchange) {
    return answer_with(exchange, write_content, false);
}

enum MHD_Result em_handle_template(em_exchange *exchange) {
    return answer_with(exchange, write_prompt, false);
}

enum MHD_Result em_handle_count(em_exchange *exchange) {
    return answer_with(exchange, write_count, true);
}
