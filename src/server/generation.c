// Runs a request that generates: submits it, and carries its events to the client for as long as the client is there.
#include "answer.h"
#include "handlers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 32 << 10,
    // A plain request keeps its headers back for this many pings, so that an early failure gets its own status. Then
    // they go, followed by a space for each ping, since clients also limit the wait for headers.
    PLAIN_PINGS = 20,
};

// libmicrohttpd does not watch the socket while we wait for the model, so we look this often.
static const double watch_seconds = 0.025;

typedef struct {
    em_server *server;
    const em_route *route;
    int socket;
    emtri_request *request;
    emtri_stream *stream; // NULL once it has ended
    em_answer answer;
    size_t handed_over; // how much of the answer's output libmicrohttpd has had
    em_problem problem;
    bool is_broken; // the client has left, or output was lost
} generation;

static void log_end(const generation *run) {
    static const char *const endings[] = {
        [EMTRI_FINISH_STOP] = "stop",
        [EMTRI_FINISH_CALLS] = "tool calls",
        [EMTRI_FINISH_STOP_STRING] = "stop",
        [EMTRI_FINISH_LENGTH] = "output limit",
        [EMTRI_FINISH_CONTEXT] = "context full",
        [EMTRI_FINISH_INTERRUPTED] = "interrupted",
    };
    const emtri_reply_summary *summary = &run->answer.summary;
    if (run->problem.status || !run->answer.finished) {
        fprintf(stderr, "emtri: %s: %s\n", run->route->path,
                run->problem.status ? run->problem.error.message : "the client left");
        return;
    }
    fprintf(stderr, "emtri: %s: %d prompt tokens (%d cached) in %.2f s, %d generated in %.2f s; %s\n", run->route->path,
            summary->prompt_tokens, summary->reused_tokens, summary->prompt_seconds, summary->generated_tokens,
            summary->generation_seconds, endings[summary->finish]);
}

static void close_stream(generation *run) {
    if (!run->stream)
        return;
    emtri_stream_close(run->stream);
    run->stream = NULL;
    log_end(run);
}

static void free_generation(void *user) {
    generation *run = user;
    close_stream(run);
    em_answer_free(&run->answer);
    emtri_request_free(run->request);
    free(run);
}

// False once the stream has ended, in whatever way.
static bool take_event(generation *run) {
    if (atomic_load(&run->server->phase) == EM_PHASE_CANCELLING)
        return em_set_problem(&run->problem, 503, "the server is shutting down");
    run->is_broken = em_peer_has_left(run->socket);
    const emtri_event *event;
    if (run->is_broken ||
        !em_succeeded(&run->problem, emtri_stream_next(run->stream, watch_seconds, &event, &run->problem.error)))
        return false;
    if (event)
        em_answer_take(&run->answer, event);
    em_answer_release(&run->answer);
    if (run->answer.out.failed) {
        run->is_broken = true;
        return em_set_out_of_memory(&run->problem);
    }
    return !run->answer.finished;
}

// Until there is output, the stream has ended, or the time is up.
static void wait_for_output(generation *run, double seconds) {
    const double deadline = emtri_seconds() + seconds;
    while (run->stream && run->answer.out.length == 0 && emtri_seconds() < deadline)
        if (!take_event(run))
            close_stream(run);
}

// A client reads JSON under status 200 as an answer, so a plain request gets the cause as bare text.
static void report_failure(generation *run) {
    if (run->request->stream) {
        em_answer_fail(&run->answer, &run->problem, run->route->dialect);
        return;
    }
    em_text_put(&run->answer.out, "error: ");
    em_text_put(&run->answer.out, run->problem.error.message);
    em_text_put(&run->answer.out, "\n");
}

// Replaces the output that has been handed over. It stays empty only at the end.
static void refill(generation *run) {
    em_answer *answer = &run->answer;
    answer->out.length = 0;
    run->handed_over = 0;
    if (!run->stream)
        return;
    wait_for_output(run, run->server->options.ping_seconds);
    if (run->problem.status)
        report_failure(run);
    else if (answer->out.length == 0 && run->request->stream)
        answer->writer->ping(answer);
    else if (answer->out.length == 0)
        em_text_put(&answer->out, " ");
    run->is_broken |= answer->out.failed;
}

static ssize_t read_output(void *user, uint64_t position, char *block, size_t capacity) {
    (void)position;
    generation *run = user;
    const em_text *out = &run->answer.out;
    if (run->handed_over == out->length)
        refill(run);
    if (run->is_broken)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    const size_t left = out->length - run->handed_over;
    // Unless a failed plain answer breaks off, clients that do not parse it take it for a success.
    if (left == 0)
        return run->problem.status && !run->request->stream ? MHD_CONTENT_READER_END_WITH_ERROR
                                                            : MHD_CONTENT_READER_END_OF_STREAM;
    const size_t length = left < capacity ? left : capacity;
    memcpy(block, out->data + run->handed_over, length);
    run->handed_over += length;
    return (ssize_t)length;
}

// The response takes over the generation.
static enum MHD_Result respond_in_pieces(em_exchange *exchange, generation *run) {
    const char *content_type = run->request->stream ? "text/event-stream; charset=utf-8" : EM_JSON_TYPE;
    run->is_broken = run->answer.out.failed;
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_output, run, free_generation);
    if (response)
        MHD_add_response_header(response, "X-Accel-Buffering", "no"); // or nginx would hold the pings back
    else
        free_generation(run);
    return em_respond(exchange, MHD_HTTP_OK, content_type, response);
}

static enum MHD_Result refuse(em_exchange *exchange, generation *run) {
    exchange->problem = run->problem;
    free_generation(run);
    return exchange->problem.status ? em_respond_problem(exchange) : MHD_NO;
}

static enum MHD_Result respond_plainly(em_exchange *exchange, generation *run) {
    wait_for_output(run, PLAIN_PINGS * run->server->options.ping_seconds);
    if (run->stream)
        return respond_in_pieces(exchange, run);
    if (run->is_broken || run->problem.status)
        return refuse(exchange, run);
    const enum MHD_Result result = em_respond_text(exchange, EM_JSON_TYPE, &run->answer.out);
    free_generation(run);
    return result;
}

static void submit(generation *run) {
    const emtri_request *request = run->request;
    emtri_service *service = run->server->service;
    emtri_error *error = &run->problem.error;
    int *prompt_tokens = &run->answer.summary.prompt_tokens;
    *prompt_tokens = request->token_count;
    sem_wait(&run->server->readers);
    const emtri_status status =
        request->conversation
            ? emtri_service_chat(service, request->conversation, &request->reply, &run->stream, prompt_tokens, error)
            : emtri_service_complete(service, request->tokens, request->token_count, &request->reply, &run->stream,
                                     error);
    sem_post(&run->server->readers);
    if (status == EMTRI_ERROR_CONTEXT)
        em_set_overflow(&run->problem, *prompt_tokens, emtri_service_describe(service)->context,
                        run->server->options.model);
    else
        em_succeeded(&run->problem, status);
}

static bool start_answer(generation *run) {
    const em_server_options *options = &run->server->options;
    run->answer.writer = run->route->writer;
    run->answer.request = run->request;
    run->answer.vocabulary = options->vocabulary;
    run->answer.model = run->request->model ? run->request->model : options->alias;
    return em_answer_start(&run->answer) || em_set_out_of_memory(&run->problem);
}

// Codex learns that its conversation is too long only from a failed response in a stream, and not from a status.
static bool fails_in_stream(const generation *run) {
    return run->problem.is_overflow && run->request->stream && run->route->dialect == EMTRI_DIALECT_RESPONSES;
}

enum MHD_Result em_handle_generation(em_exchange *exchange) {
    generation *run = malloc(sizeof *run);
    if (!run)
        return em_respond_out_of_memory(exchange);
    *run = (generation){.server = exchange->server, .route = exchange->route, .socket = em_exchange_socket(exchange)};
    run->request = em_read_request(exchange, false);
    const bool is_ready = run->request && em_load_media(exchange, run->request);
    run->problem = exchange->problem;
    if (is_ready)
        submit(run);

    if (!run->request || (run->problem.status && !fails_in_stream(run)) || !start_answer(run))
        return refuse(exchange, run);
    if (run->problem.status)
        report_failure(run);
    return run->request->stream ? respond_in_pieces(exchange, run) : respond_plainly(exchange, run);
}
