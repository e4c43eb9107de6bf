#include "body.h"

#include <stdlib.h>
#include <strings.h>

enum {
    MAX_TEXT_BODY_MIB = 64,
    MAX_PICTURES_BODY_MIB = 256,
    LARGEST_BODIES = 8,                // how many of them the total has room for
    GZIP_WINDOW_BITS = 16 + MAX_WBITS, // zlib's way to ask for the gzip wrapper
};

void em_body_room_init(em_body_room *room, bool takes_pictures) {
    *room = (em_body_room){.max_body_mib = takes_pictures ? MAX_PICTURES_BODY_MIB : MAX_TEXT_BODY_MIB};
}

static bool check_size(const em_body *body, unsigned long long bytes, em_problem *problem) {
    const size_t max_mib = body->room->max_body_mib;
    return bytes <= max_mib << 20 ||
           em_set_problem(problem, 413, "the request's body is larger than the limit of %zu MiB", max_mib);
}

bool em_body_begin(em_body *body, em_body_room *room, const char *content_length, const char *content_encoding,
                   em_problem *problem) {
    body->room = room;
    if (content_length && !check_size(body, strtoull(content_length, NULL, 10), problem))
        return false;
    const char *encoding = content_encoding ? content_encoding : "identity";
    if (strcasecmp(encoding, "gzip") == 0 || strcasecmp(encoding, "x-gzip") == 0) {
        body->is_gzip = inflateInit2(&body->inflater, GZIP_WINDOW_BITS) == Z_OK;
        if (!body->is_gzip)
            return em_set_out_of_memory(problem);
    } else if (strcasecmp(encoding, "identity") != 0) {
        return em_set_problem(problem, 415, "the Content-Encoding must be gzip or none");
    }
    return true;
}

static bool store(em_body *body, const void *bytes, size_t length, em_problem *problem) {
    if (!check_size(body, body->counted_bytes + length, problem))
        return false;
    body->counted_bytes += length;
    const size_t max_total_mib = LARGEST_BODIES * body->room->max_body_mib;
    if (atomic_fetch_add(&body->room->total_bytes, length) + length > max_total_mib << 20)
        return em_set_problem(problem, 429, "the bodies of the open requests have reached the limit of %zu MiB",
                              max_total_mib);
    em_text_add(&body->text, bytes, length);
    return !body->text.failed || em_set_out_of_memory(problem);
}

static bool gunzip(em_body *body, const char *bytes, size_t length, em_problem *problem) {
    z_stream *inflater = &body->inflater;
    inflater->next_in = (Bytef *)bytes;
    inflater->avail_in = length;
    do {
        if (body->gzip_ended)
            inflateReset(inflater); // gzip files may follow each other
        Bytef plain[16384];
        inflater->next_out = plain;
        inflater->avail_out = sizeof plain;
        const int result = inflate(inflater, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR)
            return em_set_out_of_memory(problem);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return em_set_problem(problem, 400, "the request's body is not valid gzip");
        body->gzip_ended = result == Z_STREAM_END;
        if (!store(body, plain, sizeof plain - inflater->avail_out, problem))
            return false;
    } while (inflater->avail_in > 0 || (inflater->avail_out == 0 && !body->gzip_ended));
    return true;
}

static void release(em_body *body) {
    em_text_free(&body->text);
    if (body->counted_bytes > 0)
        atomic_fetch_sub(&body->room->total_bytes, body->counted_bytes);
    body->counted_bytes = 0;
}

bool em_body_take(em_body *body, const char *bytes, size_t length, em_problem *problem) {
    body->sent_bytes += length;
    const bool taken = check_size(body, body->sent_bytes, problem) &&
                       (body->is_gzip ? gunzip(body, bytes, length, problem) : store(body, bytes, length, problem));
    if (!taken)
        release(body);
    return taken;
}

bool em_body_end(const em_body *body, em_problem *problem) {
    return !body->is_gzip || body->gzip_ended ||
           em_set_problem(problem, 400, "the request's body ends in the middle of its gzip data");
}

bool em_body_skip(em_body *body, size_t length) {
    body->sent_bytes += length;
    return body->sent_bytes / 2 <= body->room->max_body_mib << 20;
}

void em_body_free(em_body *body) {
    release(body);
    if (body->is_gzip)
        inflateEnd(&body->inflater);
}
