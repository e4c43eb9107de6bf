#include "hub/exchange.h"

#include "base/scan.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum {
    MAX_REDIRECTS = 10,
    CONNECT_SECONDS = 10,
    SILENT_SECONDS = 30,
    BUFFER_BYTES = 1 << 19,
    MAX_IGNORED_BYTES = 1 << 16
};

typedef struct {
    em_worker *worker;
    const em_receiver *receiver;
    em_answer *answer;
    size_t ignored_bytes; // of the body of a redirect or a refusal
} exchange;

// ---- Headers ----

// NULL if the line is another header.
static const char *value_of(const char *line, const char *name) {
    const size_t length = strlen(name);
    return strncasecmp(line, name, length) == 0 && line[length] == ':' ? line + length + 1 : NULL;
}

// The number that follows `label` in `text`.
static uint64_t number_after(const char *text, const char *label) {
    const char *found = strstr(text, label);
    if (!found)
        return EM_UNKNOWN_BYTES;
    char *end;
    const uint64_t number = strtoull(found + strlen(label), &end, 10);
    return end == found + strlen(label) ? EM_UNKNOWN_BYTES : number;
}

// As in: <URL>; rel="prev", <URL>; rel="next"
static void read_links(em_answer *answer, const char *value) {
    for (const char *open = strchr(value, '<'); open;) {
        const char *close = strchr(open, '>');
        if (!close)
            return;
        const char *following = strchr(close, '<');
        const char *next = strstr(close, "next");
        if (next && (!following || next < following))
            snprintf(answer->next_page.text, sizeof answer->next_page.text, "%.*s", (int)(close - open - 1), open + 1);
        open = following;
    }
}

static void read_header_line(em_answer *answer, const char *line) {
    const char *content_range = value_of(line, "Content-Range");
    const char *content_length = value_of(line, "Content-Length");
    const char *links = value_of(line, "Link");
    const char *reason = value_of(line, "X-Error-Message");
    const char *rate_limit = value_of(line, "RateLimit"); // as in: "api";r=0;t=55
    if (content_range && answer->code == 206) {
        answer->start = number_after(content_range, "bytes");
        answer->file_bytes = number_after(content_range, "/");
    } else if (content_length && answer->code == 200) {
        answer->file_bytes = number_after(content_length, "");
    } else if (links) {
        read_links(answer, links);
    } else if (reason) {
        snprintf(answer->reason, sizeof answer->reason, "%.*s", EM_SHOW(em_trim(em_string_of(reason))));
    } else if (rate_limit && number_after(rate_limit, "r=") == 0 &&
               number_after(rate_limit, "t=") != EM_UNKNOWN_BYTES) {
        answer->wait_seconds = (double)number_after(rate_limit, "t=");
    }
}

static size_t take_header(char *data, size_t item_bytes, size_t count, void *user) {
    const exchange *current = user;
    char line[EM_URL_BYTES];
    snprintf(line, sizeof line, "%.*s", (int)(item_bytes * count), data);
    if (strncmp(line, "HTTP/", strlen("HTTP/")) == 0) {
        const long code = (long)number_after(line, " ");
        *current->answer =
            (em_answer){.code = code, .start = code == 206 ? EM_UNKNOWN_BYTES : 0, .file_bytes = EM_UNKNOWN_BYTES};
    } else {
        read_header_line(current->answer, line);
    }
    return item_bytes * count;
}

// ---- The request ----

static size_t take_body(const char *data, size_t item_bytes, size_t count, void *user) {
    exchange *current = user;
    const em_string piece = {data, item_bytes * count};
    if (current->answer->code == 200 || current->answer->code == 206)
        return current->receiver->take(current->receiver->user, current->answer, piece) ? piece.length : 0;
    current->ignored_bytes += piece.length;
    return current->ignored_bytes <= MAX_IGNORED_BYTES ? piece.length : 0;
}

static int should_hang_up(void *worker, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return em_worker_go_on(worker, NULL) != EMTRI_OK;
}

static CURLcode perform(exchange *current, const char *url, struct curl_slist *headers, emtri_error *error) {
    CURL *curl = current->worker->curl;
    char cause[CURL_ERROR_SIZE] = "";
    char agent[64];
    snprintf(agent, sizeof agent, "emtri/%s", emtri_version());
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, agent);
    curl_easy_setopt(curl, CURLOPT_RANGE, current->receiver->range);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, current);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, current);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, should_hang_up);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, current->worker);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (current->worker->hub->certificates)
        curl_easy_setopt(curl, CURLOPT_CAINFO, current->worker->hub->certificates);
    current->ignored_bytes = 0;
    const CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    em_set_error(error, "%s", *cause ? cause : curl_easy_strerror(code));

    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    current->answer->wait_seconds = EM_MAX(current->answer->wait_seconds, (double)retry_after);
    return current->ignored_bytes > MAX_IGNORED_BYTES ? CURLE_OK : code;
}

// ---- Where it may go ----

// Writes "scheme://host:port", or nothing if `url` is none.
static void find_origin(const char *url, char origin[EM_URL_BYTES]) {
    CURLU *parts = curl_url();
    char *scheme = NULL;
    char *host = NULL;
    char *port = NULL;
    origin[0] = '\0';
    if (parts && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
        curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
        curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
        curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK)
        snprintf(origin, EM_URL_BYTES, "%s://%s:%s", scheme, host, port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
}

static bool has_scheme(const char *origin, const char *scheme) {
    return em_string_has_prefix(em_string_of(origin), em_string_of(scheme));
}

// Ranges of a checkpoint have no checksum, so what began under TLS stays under it.
static CURLcode send_one(exchange *current, const char *url, emtri_error *error) {
    const em_hub *hub = current->worker->hub;
    char own_origin[EM_URL_BYTES];
    char origin[EM_URL_BYTES];
    find_origin(hub->endpoint, own_origin);
    find_origin(url, origin);
    if (!has_scheme(origin, "https:") && !(has_scheme(origin, "http:") && has_scheme(own_origin, "http:"))) {
        em_set_error(error, "the address \"%.*s\" is malformed, or less safe than the hub's own",
                     (int)EM_MIN(strcspn(url, "?"), 200), url);
        return CURLE_UNSUPPORTED_PROTOCOL;
    }
    char authorization[EM_TOKEN_BYTES + 32];
    snprintf(authorization, sizeof authorization, "Authorization: Bearer %s", hub->token);
    struct curl_slist header = {.data = authorization};
    return perform(current, url, *hub->token && strcasecmp(origin, own_origin) == 0 ? &header : NULL, error);
}

// A link may be relative to the page that holds it.
static CURLcode make_absolute(em_url *link, const char *page, emtri_error *error) {
    CURLU *parts = curl_url();
    char *whole = NULL;
    const bool sound = parts && curl_url_set(parts, CURLUPART_URL, page, 0) == CURLUE_OK &&
                       curl_url_set(parts, CURLUPART_URL, link->text, 0) == CURLUE_OK &&
                       curl_url_get(parts, CURLUPART_URL, &whole, 0) == CURLUE_OK;
    if (sound)
        snprintf(link->text, sizeof link->text, "%s", whole);
    else
        em_set_error(error, "the link to the next page is malformed");
    curl_free(whole);
    curl_url_cleanup(parts);
    return sound ? CURLE_OK : CURLE_URL_MALFORMAT;
}

CURLcode em_exchange(em_worker *worker, const char *url, const em_receiver *receiver, em_answer *answer,
                     emtri_error *error) {
    exchange current = {.worker = worker, .receiver = receiver, .answer = answer};
    em_url place;
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        snprintf(place.text, sizeof place.text, "%s", url);
        *answer = (em_answer){0};
        const CURLcode code = send_one(&current, place.text, error);
        if (code != CURLE_OK)
            return code;
        curl_easy_getinfo(worker->curl, CURLINFO_REDIRECT_URL, &url);
        if (!url)
            return *answer->next_page.text ? make_absolute(&answer->next_page, place.text, error) : CURLE_OK;
    }
    em_set_error(error, "it is redirected more than %d times", MAX_REDIRECTS);
    return CURLE_TOO_MANY_REDIRECTS;
}
