#include "serve_options.h"

#include "console.h"
#include "input.h"
#include "media_options.h"
#include "shared_options.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { MIB = 1 << 20, NO_LIMIT = -1, NOT_GIVEN = -2, MAX_LIST_KIB = 256 };

static const char *host = "127.0.0.1";
static int port = 8080;
static const char *alias;
static em_text_list keys, origins, hosts;
static const char *key_path;
static em_input key_file; // the keys point into it
static int timeout_seconds = 120;
static float ping_seconds = 1;
static int slots, max_waiting, max_tokens = NO_LIMIT;
static int cache_ram_mib = NOT_GIVEN, cache_dir_mib;
static bool no_cache;
static const char *cache_dir;
static const char *media_folder;
static em_text_list media_hosts;
static int media_cache_mib = NOT_GIVEN;
static int thinking;

static char *trimmed(char *text) {
    while (isspace((unsigned char)*text))
        text++;
    for (size_t length = strlen(text); length > 0 && isspace((unsigned char)text[length - 1]);)
        text[--length] = '\0';
    return text;
}

// Cuts `text` up where it is. A space inside an item stays, or each word of a key would be a key. The lines of a file
// may be comments.
static bool add_items(const em_option *option, char *text, bool is_file) {
    const char *separators = is_file ? "\r\n" : ",\r\n";
    for (char *piece = strtok(text, separators); piece; piece = strtok(NULL, separators)) {
        const char *item = trimmed(piece);
        if (*item && !(is_file && *item == '#') && !em_read_text_list(option, item))
            return false;
    }
    return true;
}

// An empty list is most often a variable that was not set, and for keys that would leave the server open.
static bool add_some_items(const em_option *option, char *text, bool is_file) {
    const em_text_list *list = option->target;
    const int count = list->count;
    if (!add_items(option, text, is_file))
        return false;
    if (list->count == count)
        em_note("%s is empty", option->names);
    return list->count > count;
}

// The list points into a copy of the text.
static bool read_comma_list(const em_option *option, const char *text) {
    static char copies[MAX_LIST_KIB << 10];
    static size_t used;
    const size_t bytes = strlen(text) + 1;
    if (bytes > sizeof copies - used) {
        em_note("%s is too long; all lists together may have %d KiB", option->names, MAX_LIST_KIB);
        return false;
    }
    char *copy = memcpy(copies + used, text, bytes);
    used += bytes;
    return add_some_items(option, copy, false);
}

// Every user of the machine can read a process's arguments, so the keys are blotted out there.
static bool read_keys(const em_option *option, const char *text) {
    const bool added = read_comma_list(option, text);
    memset((char *)text, '*', strlen(text)); // it is one of main's arguments, which may be written to
    return added;
}

const em_option em_serve_options[] = {
    {"--host", "HOST", "the address to listen on (default: 127.0.0.1)", em_read_text, .target = &host},
    {"--port", "PORT", "0 takes a free one (default: 8080)", em_read_int, &port, 0, 65535},
    {"-a, --alias", "NAME", "the model's name in /v1/models; requests may use any", em_read_text, .target = &alias},
    {"--api-key", "KEY[,KEY]", "require one of these keys (also: EMTRI_API_KEY)", read_keys, .target = &keys},
    {"--api-key-file", "FILE", "the same, with one key on each line", em_read_text, .target = &key_path},
    {"--cors-origins", "ORIGIN[,ORIGIN]", "let web pages of these origins call the server; * is any", read_comma_list,
     .target = &origins},
    {"--allowed-hosts", "NAME[,NAME]", "more Host names for a loopback listener, as behind a proxy", read_comma_list,
     .target = &hosts},
    {"-np, --parallel", "N", "requests that run at once; they share the context (default: 4)", em_read_int, &slots, -1,
     256},
    {"--max-waiting", "N", "requests that may queue; more get 429 (default: 256)", em_read_int, &max_waiting, 1,
     INT_MAX},
    {"-cram, --cache-ram", "MIB", "memory for idle prefixes; -1 is no limit (default: 8192, or the longest chat)",
     em_read_int, &cache_ram_mib, NO_LIMIT, INT_MAX},
    {"--no-cache-prompt", NULL, "the same as --cache-ram 0", em_read_flag, .target = &no_cache},
    {"--cache-dir", "FOLDER", "keep prefixes on disk, across restarts", em_read_text, .target = &cache_dir},
    {"--cache-dir-size", "MIB", "the most that it may hold (default: 32768)", em_read_int, &cache_dir_mib, 1, INT_MAX},
    {"--media-path", "FOLDER", "let requests name the pictures and videos in it by file:// URLs", em_read_text,
     .target = &media_folder},
    {"--media-hosts", "NAME[,NAME]", "fetch requests' http and https URLs of these hosts; * is any", read_comma_list,
     .target = &media_hosts},
    {"--media-cache", "MIB", "memory for pictures that were decoded before (default: 1024)", em_read_int,
     &media_cache_mib, 0, INT_MAX},
    {"-n, --n-predict, --predict", "N", "the output limit where a request has none (default: -1, none)", em_read_int,
     &max_tokens, NO_LIMIT, INT_MAX},
    {"--thinking", "adaptive|enabled|disabled", "where a request does not say", em_read_choice, .target = &thinking},
    {"-rea, --reasoning", "auto|on|off", "the same", em_read_choice, .target = &thinking},
    {"-to, --timeout", "SECONDS", "close a connection that is silent for this long (default: 120)", em_read_int,
     &timeout_seconds, 1, 86400},
    {"--sse-ping-interval", "SECONDS", "how often a waiting client gets an empty event (default: 1)", em_read_float,
     &ping_seconds, 0.001, 3600},
    {0},
};

// ---- llama-server's other options ----

static bool read_needless(const em_option *option, const char *text) {
    // An older llama-server's -fa had no value, and must not swallow the next option.
    if (text && text[0] == '-' && !isdigit((unsigned char)text[1])) {
        em_note("%s needs a value", option->names);
        return false;
    }
    const char *long_name = strstr(option->names, "--");
    em_note("%.*s is ignored: %s", (int)strcspn(long_name, ","), long_name, (const char *)option->target);
    return true;
}

static bool read_impossible(const em_option *option, const char *text) {
    (void)text;
    em_note("%s: %s", option->names, (const char *)option->target);
    return false;
}

#define NEEDLESS(names, value, reason)                                                                                 \
    { names, value, NULL, read_needless, .target = (reason) }
#define IMPOSSIBLE(names, value, advice)                                                                               \
    { names, value, NULL, read_impossible, .target = (advice) }

const em_option em_llama_server_options[] = {
    NEEDLESS("--jinja, --no-jinja", NULL, "the model's chat format is built in"),
    NEEDLESS("--reasoning-format", "FORMAT", "reasoning always has a field of its own"),
    NEEDLESS("-kvu, --kv-unified, -no-kvu, --no-kv-unified", NULL, "all requests always share one pool"),
    NEEDLESS("-cb, --cont-batching", NULL, "requests are always batched"),
    NEEDLESS("--cache-prompt", NULL, "the prefix cache is on by default"),
    NEEDLESS("--cache-reuse", "N", "only exact prefixes are reused, so a hit never changes the output"),
    NEEDLESS("--slot-save-path", "PATH", "--cache-dir keeps prefixes on disk by itself"),
    NEEDLESS("--no-context-shift", NULL, "the context is never shifted"),
    NEEDLESS("-fa, --flash-attn", "on|off|auto", "attention is always fused"),
    NEEDLESS("-b, --batch-size", "N", "-ub sets the rows in a step"),
    NEEDLESS("-tb, --threads-batch", "N", "-t sets the threads for all work"),
    NEEDLESS("--metrics", NULL, "/metrics is always there"),
    NEEDLESS("--slots", NULL, "/slots is always there"),
    NEEDLESS("--log-prefix", NULL, "the log has one format"),
    NEEDLESS("--log-timestamps", NULL, "the log has one format"),
    IMPOSSIBLE("--rpc", "SERVERS",
               "Emtri has no RPC workers. Start it on all machines at once with MPI, as in "
               "`mpirun --host a,b emtri serve -m MODEL`"),
    {0},
};

// ---- What they came to ----

static int read_key_file(const char *path) {
    EM_PROCEED(em_read_text_input(&key_file, path));
    const em_option source = {.names = path, .target = &keys};
    return add_some_items(&source, key_file.data, true) ? EXIT_SUCCESS : EXIT_USAGE;
}

// With llama-server's variables too, a server that took its place is never open by surprise.
static int gather_keys(void) {
    if (key_path)
        return read_key_file(key_path);
    static const char *const variables[] = {"EMTRI_API_KEY", "LLAMA_API_KEY"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables && keys.count == 0; i++) {
        const char *value = getenv(variables[i]);
        if (value && !read_comma_list(&(em_option){.names = variables[i], .target = &keys}, value))
            return EXIT_USAGE;
    }
    const char *path = getenv("LLAMA_ARG_API_KEY_FILE");
    return path && keys.count == 0 ? read_key_file(path) : EXIT_SUCCESS;
}

static em_names names_of(const em_text_list *list) {
    return (em_names){list->items, list->count};
}

int em_chosen_server(em_server_options *options) {
    if (max_tokens == 0)
        return EM_USAGE_ERROR("-n needs a count above 0, or -1 for no limit");
    if (ping_seconds >= (float)timeout_seconds)
        return EM_USAGE_ERROR("--sse-ping-interval must be shorter than --timeout");
    EM_PROCEED(gather_keys());
    const emtri_reply_options reply = em_chosen_reply();
    *options = (em_server_options){
        .host = host,
        .port = port,
        .keys = names_of(&keys),
        .origins = names_of(&origins),
        .hosts = names_of(&hosts),
        .alias = alias,
        .timeout_seconds = timeout_seconds,
        .ping_seconds = ping_seconds,
        .media = em_chosen_media(),
        .defaults = {.sampling = reply.sampling,
                     .max_tokens = max_tokens == NO_LIMIT ? 0 : max_tokens,
                     .reasoning_budget = reply.reasoning_budget,
                     .thinking = em_chose_no_reasoning() ? EMTRI_THINKING_DISABLED : thinking},
    };
    return EXIT_SUCCESS;
}

emtri_media_loader_options em_chosen_loader(void) {
    emtri_media_loader_options options = {
        .folder = media_folder, .hosts = media_hosts.items, .host_count = media_hosts.count};
    if (media_cache_mib != NOT_GIVEN)
        options.cache_bytes = media_cache_mib == 0 ? -1 : (int64_t)media_cache_mib * MIB;
    return options;
}

static int64_t cache_ram_bytes(void) {
    if (no_cache || cache_ram_mib == 0)
        return -1;
    if (cache_ram_mib == NOT_GIVEN)
        return 0;
    return (int64_t)(cache_ram_mib == NO_LIMIT ? INT_MAX : cache_ram_mib) * MIB;
}

emtri_service_options em_chosen_service(void) {
    emtri_service_options options = {.engine = em_chosen_engine(),
                                     .cache_ram_bytes = cache_ram_bytes(),
                                     .cache_dir = cache_dir,
                                     .cache_dir_bytes = (int64_t)cache_dir_mib * MIB,
                                     .max_waiting = max_waiting};
    options.engine.sequences = slots < 0 ? 0 : slots;
    return options;
}
