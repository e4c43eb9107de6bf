// Requests to a server in this process, on loopback. An input is a method and a path, header lines, an empty line and
// a body. The framing is added here, since libmicrohttpd's parser is not ours.
#include "fuzz.h"

#include "base/buffer.h"
#include "server/server.h"
#include "support/random_model.h"

#include <arpa/inet.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEY "open-sesame"
#define FRIEND "https://friend.example"

static struct sockaddr_in address = {.sin_family = AF_INET};

static void start_server(void) {
    static const char *const keys[] = {KEY, KEY "-too"}, *const origins[] = {FRIEND};
    const emtri_model *model = random_model_open(0);
    emtri_vocabulary *vocabulary;
    emtri_media_loader *loader;
    emtri_service *service;
    const emtri_service_options small = {.engine = {.threads = 1, .context = 96, .sequences = 1, .draft_tokens = -1},
                                         .cache_ram_bytes = 1 << 22};
    REQUIRE(emtri_vocabulary_open(&vocabulary, random_model_path(0), NULL, NULL) == EMTRI_OK);
    REQUIRE(emtri_media_loader_create(&loader, model, NULL, NULL) == EMTRI_OK);
    REQUIRE(emtri_service_create(&service, model, vocabulary, &small, NULL) == EMTRI_OK);
    const em_server_options options = {.host = "127.0.0.1",
                                       .keys = {keys, 2},
                                       .origins = {origins, 1},
                                       .alias = "fuzzed",
                                       .timeout_seconds = 120,
                                       .ping_seconds = 60,
                                       .defaults.max_tokens = 2,
                                       .loader = loader,
                                       .model = emtri_model_describe(model),
                                       .vocabulary = vocabulary};
    em_server *server;
    REQUIRE(em_server_start(&server, &options, &(emtri_error){0}) == EMTRI_OK);
    em_server_open(server, service);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address.sin_port = htons(strtol(strrchr(em_server_url(server), ':') + 1, NULL, 10));
}

// With HTTP/1.0 the answer has no chunks, and ends with the connection. The first Content-Length is the one that
// counts.
static em_buffer frame(const char *input, size_t size, const char *head_end) {
    const char *line_end = memchr(input, '\n', size), *body = head_end + 2;
    const size_t body_bytes = input + size - body;
    char framing[64];
    snprintf(framing, sizeof framing, " HTTP/1.0\nContent-Length: %zu", body_bytes);
    em_buffer request = {0};
    em_buffer_append(&request, (em_string){input, line_end - input});
    em_buffer_append_text(&request, framing);
    em_buffer_append(&request, (em_string){line_end, input + size - line_end});
    return request;
}

// The answer ends with a NUL.
static em_buffer exchange(em_string request) {
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(connection >= 0 && connect(connection, (struct sockaddr *)&address, sizeof address) == 0);
    REQUIRE(send(connection, request.data, request.length, MSG_NOSIGNAL) == (ssize_t)request.length);
    em_buffer answer = {0};
    char block[4096];
    for (ssize_t got; (got = recv(connection, block, sizeof block, 0)) > 0;)
        em_buffer_append(&answer, (em_string){block, got});
    em_buffer_append(&answer, (em_string){"", 1});
    close(connection);
    return answer;
}

static void require_json(const char *text, size_t length, bool is_error) {
    json_t *value = json_loadb(text, length, JSON_ALLOW_NUL, NULL);
    // jansson cannot read a key with a NUL, which a token among the likeliest may be.
    REQUIRE(value || strstr(text, "\\u0000"));
    REQUIRE(!value || is_error == json_is_string(json_object_get(json_object_get(value, "error"), "message")));
    json_decref(value);
}

static void require_events(const char *body) {
    for (const char *data = strstr(body, "data: {"); data; data = strstr(data, "\ndata: {")) {
        data = strchr(data, '{');
        require_json(data, strcspn(data, "\n"), false);
    }
    REQUIRE(strlen(body) > 2 && strcmp(body + strlen(body) - 2, "\n\n") == 0);
}

static void check_answer(char *answer, em_string request) {
    char *body = strstr(answer, "\r\n\r\n");
    REQUIRE(body);
    body[2] = '\0';
    body += 4;
    const long status = strtol(answer + strlen("HTTP/1.1 "), NULL, 10);
    REQUIRE(status < 500);
    const char *allowed = strstr(answer, "\nAccess-Control-Allow-Origin: ");
    REQUIRE(!allowed || strncasecmp(strchr(allowed, ' '), " " FRIEND "\r", strlen(FRIEND) + 2) == 0);

    const bool is_json = strstr(answer, "\nContent-Type: application/json");
    const bool is_stream = strstr(answer, "\nContent-Type: text/event-stream");
    if (!*body)
        return;
    if (is_json)
        require_json(body, strlen(body), status != 200);
    if (is_stream)
        require_events(body);
    if (status == 200 && (is_json || is_stream) && strcmp(body, "{\"status\":\"ok\"}") != 0)
        REQUIRE(memmem(request.data, request.length, KEY, strlen(KEY)));
}

// Lines that would change the framing, or that libmicrohttpd answers by itself.
static bool is_plain_head(const char *head, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (head[i] == '\0' || head[i] == '\r' || (head[i] == '\n' && (head[i + 1] == ' ' || head[i + 1] == '\t')))
            return false;
    return head[0] >= 'A' && memchr(head, ' ', strcspn(head, "\n"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static FILE *quiet;
    if (!quiet) {
        quiet = fopen("/dev/null", "w");
        start_server();
    }
    const char *input = (const char *)data, *head_end = memmem(data, size, "\n\n", 2);
    if (!head_end || !is_plain_head(input, head_end - input))
        return -1;
    em_buffer request = frame(input, size, head_end);
    FILE *log = stderr;
    stderr = quiet;
    em_buffer answer = exchange(em_buffer_string(&request));
    stderr = log;
    if (answer.length > 1)
        check_answer(answer.data, em_buffer_string(&request));
    em_buffer_free(&request);
    em_buffer_free(&answer);
    return 0;
}
