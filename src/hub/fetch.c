#include "hub/fetch.h"

#include "base/scan.h"
#include "chat/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MAX_JSON_BYTES = 64 << 20, MAX_BACK_OFF_SECONDS = 60, MAX_ASKED_WAIT_SECONDS = 600 };

// ---- Trying again ----

typedef struct {
    em_worker *worker;
    const char *label;
    int failures; // in a row
    em_answer answer;
    emtri_error cause;
} attempts;

static bool may_pass(CURLcode code, long answer_code) {
    if (code == CURLE_OK)
        return answer_code == 408 || answer_code == 429 || answer_code >= 500;
    return code != CURLE_UNSUPPORTED_PROTOCOL && code != CURLE_URL_MALFORMAT && code != CURLE_TOO_MANY_REDIRECTS &&
           code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE && code != CURLE_OUT_OF_MEMORY;
}

// The hub answers 401 for a repository that does not exist, so as not to reveal private ones.
static const char *advice_for(long answer_code, const em_hub *hub) {
    if (answer_code == 404)
        return "; check the name";
    if (answer_code != 401 && answer_code != 403)
        return "";
    if (*hub->token)
        return "; check the name and the token, and that its account has accepted the repository's terms";
    return hub->is_foreign ? "; check the name, and if this hub is to get your token, name it in HF_ENDPOINT"
                           : "; check the name, and if the repository is private or gated, set HF_TOKEN";
}

static void describe_refusal(attempts *tries) {
    const em_answer *answer = &tries->answer;
    const em_hub *hub = tries->worker->hub;
    const char *advice = advice_for(answer->code, hub);
    const bool quotes_token = *hub->token && strstr(answer->reason, hub->token);
    if (*answer->reason && !quotes_token)
        em_set_error(&tries->cause, "the server answered %ld (%s)%s", answer->code, answer->reason, advice);
    else
        em_set_error(&tries->cause, "the server answered %ld%s", answer->code, advice);
}

// After an attempt that failed: waits for the next one, or gives up.
static emtri_status back_off(attempts *tries, CURLcode code, emtri_error *error) {
    const em_hub *hub = tries->worker->hub;
    EM_TRY(em_worker_go_on(tries->worker, error));
    if (code == CURLE_OK)
        describe_refusal(tries);
    const char *cause = tries->cause.message;
    if (!may_pass(code, tries->answer.code) || ++tries->failures >= hub->attempts)
        return EM_FAIL(error, EMTRI_ERROR_NETWORK, "%s: %s", tries->label, cause);
    const double asked_seconds = code == CURLE_OK ? tries->answer.wait_seconds : 0;
    if (asked_seconds > MAX_ASKED_WAIT_SECONDS)
        return EM_FAIL(error, EMTRI_ERROR_NETWORK, "%s: %s, and asks to wait for %.0f minutes", tries->label, cause,
                       asked_seconds / 60);
    const double seconds =
        fmax(fmin(ldexp(hub->retry_seconds, tries->failures - 1), MAX_BACK_OFF_SECONDS), asked_seconds);
    em_worker_warn(tries->worker, "%s: %s; trying again in %g s", tries->label, cause, seconds);
    return em_worker_pause(tries->worker, seconds, error);
}

static bool is_success(CURLcode code, const em_answer *answer) {
    return code == CURLE_OK && (answer->code == 200 || answer->code == 206);
}

// ---- Ranges ----

typedef struct {
    const em_range *range;
    em_sink *sink;
    void *user;
    uint64_t position, end; // in the file: the next byte for the sink, and the first that is not wanted
    uint64_t body_bytes;    // of this attempt
    emtri_status status;    // a failure that no other attempt would mend
    emtri_error *error;
} range_reader;

static emtri_status check_answer(const range_reader *reader, const em_answer *answer) {
    const em_range *range = reader->range;
    if (range->file_bytes != EM_UNKNOWN_BYTES && answer->file_bytes != EM_UNKNOWN_BYTES &&
        answer->file_bytes != range->file_bytes)
        return EM_FAIL(reader->error, EMTRI_ERROR_NETWORK,
                       "%s: the server's file has %" PRIu64 " bytes, and its listing says %" PRIu64, range->label,
                       answer->file_bytes, range->file_bytes);
    if (answer->start > reader->position || reader->position - answer->start > range->max_skipped_bytes)
        return EM_FAIL(
            reader->error, EMTRI_ERROR_NETWORK,
            "%s: the server does not send the byte range that it is asked for; try without a mirror or proxy",
            range->label);
    return EMTRI_OK;
}

static bool take_range(void *user, const em_answer *answer, em_string piece) {
    range_reader *reader = user;
    if (reader->body_bytes == 0 && (reader->status = check_answer(reader, answer)) != EMTRI_OK)
        return false;
    const uint64_t piece_start = answer->start + reader->body_bytes;
    reader->body_bytes += piece.length;
    const uint64_t piece_end = piece_start + piece.length;
    if (piece_end > reader->position && reader->position < reader->end) {
        em_string wanted = em_string_after(piece, reader->position - piece_start);
        wanted.length = EM_MIN(wanted.length, reader->end - reader->position);
        reader->status = reader->sink(reader->user, wanted, reader->error);
        reader->position += wanted.length;
    }
    return reader->status == EMTRI_OK && piece_end <= reader->end;
}

// NULL for the whole file.
static const char *spell_range(const range_reader *reader, char text[48]) {
    if (reader->end != reader->range->file_bytes)
        snprintf(text, 48, "%" PRIu64 "-%" PRIu64, reader->position, reader->end - 1);
    else if (reader->position > 0)
        snprintf(text, 48, "%" PRIu64 "-", reader->position);
    else
        return NULL;
    return text;
}

emtri_status em_fetch_range(em_worker *worker, const em_range *range, em_sink *sink, void *user, emtri_error *error) {
    range_reader reader = {range, sink, user, range->offset, range->offset + range->bytes, .error = error};
    attempts tries = {.worker = worker, .label = range->label};
    while (reader.position < reader.end) {
        char text[48];
        const em_receiver receiver = {spell_range(&reader, text), take_range, &reader};
        const uint64_t old_position = reader.position;
        reader.body_bytes = 0;
        CURLcode code = em_exchange(worker, range->url, &receiver, &tries.answer, &tries.cause);
        EM_TRY(reader.status);
        if (reader.position == reader.end)
            break;
        if (is_success(code, &tries.answer)) {
            code = CURLE_PARTIAL_FILE;
            em_set_error(&tries.cause, "the answer ends early");
        }
        if (reader.position > old_position)
            tries.failures = 0;
        EM_TRY(back_off(&tries, code, error));
    }
    return EMTRI_OK;
}

emtri_status em_append_to_buffer(void *user, em_string piece, emtri_error *error) {
    em_buffer_append(user, piece);
    return em_buffer_status(user, error);
}

// ---- Documents ----

static bool take_document(void *user, const em_answer *answer, em_string piece) {
    (void)answer;
    em_buffer *text = user;
    em_buffer_append(text, piece);
    return !text->failed && text->length <= MAX_JSON_BYTES;
}

static emtri_status fetch_document(attempts *tries, const char *url, em_buffer *text, emtri_error *error) {
    const em_receiver receiver = {.take = take_document, .user = text};
    for (;;) {
        em_buffer_clear(text);
        const CURLcode code = em_exchange(tries->worker, url, &receiver, &tries->answer, &tries->cause);
        EM_TRY(em_buffer_status(text, error));
        if (text->length > MAX_JSON_BYTES)
            return EM_FAIL(error, EMTRI_ERROR_NETWORK, "%s: the answer is longer than %d MiB", tries->label,
                           MAX_JSON_BYTES >> 20);
        if (is_success(code, &tries->answer))
            return EMTRI_OK;
        EM_TRY(back_off(tries, code, error));
    }
}

// The hub's address stays out of the message, since it may hold a password.
static emtri_status parse_document(json_t **value, em_string text, const char *label, emtri_error *error) {
    emtri_error cause;
    const emtri_status status = em_json_parse(value, text, "the answer", &cause);
    if (status == EMTRI_ERROR_MEMORY)
        return EM_OUT_OF_MEMORY(error);
    if (status != EMTRI_OK)
        return EM_FAIL(error, EMTRI_ERROR_NETWORK, "%s: %s; is the endpoint a model hub?", label, cause.message);
    return EMTRI_OK;
}

emtri_status em_fetch_json(em_worker *worker, const char *url, const char *label, json_t **value, em_url *next_page,
                           emtri_error *error) {
    attempts tries = {.worker = worker, .label = label};
    em_buffer text = {0};
    *value = NULL;
    emtri_status status = fetch_document(&tries, url, &text, error);
    if (status == EMTRI_OK)
        status = parse_document(value, em_buffer_string(&text), label, error);
    if (status == EMTRI_OK && next_page)
        *next_page = tries.answer.next_page;
    em_buffer_free(&text);
    return status;
}
