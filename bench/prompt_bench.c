// Times the way from a request to its tokens: prompt_bench FOLDER [WORD]
//
// FOLDER is what workloads.py wrote, and WORD chooses the rows whose names hold it. A time is the thread's CPU time,
// the best of a few runs.
#include "base/buffer.h"
#include "support/check.h"
#include "support/thread_clock.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { OPENINGS = 3, MOST_RUNS = 20, ENOUGH_MILLISECONDS = 300 };

// A body whose middle is `count` times `unit`. A # in the unit stands for its number.
typedef struct {
    const char *name, *start, *unit, *end;
    int count;
} shape;

#define USER "{\"messages\":[{\"role\":\"user\",\"content\":\""
#define USER_END "\"}]}"
#define CALL "{\"messages\":[{\"role\":\"assistant\",\"tool_calls\":[{\"name\":\"f\",\"arguments\":"
#define CALL_END "}]},{\"role\":\"tool\",\"content\":\"\"}]}"
#define TOOL "{\"name\":\"tool_#\",\"parameters\":{\"properties\":{\"path\":{\"type\":\"string\"}}}}"

static const shape shapes[] = {
    {"messages", "{\"messages\":[", "{\"role\":\"user\",\"content\":\"Hi #\"},", "{\"role\":\"user\"}]}", 1000},
    {"tools", "{\"messages\":[{\"role\":\"user\"}],\"tools\":[", TOOL ",", TOOL "]}", 204},
    {"members of a call", CALL "{", "\"key#\":#,", "\"last\":0}" CALL_END, 10000},
    {"reals in a call", CALL "{\"a\":[", "0.#1234567890123,", "0]}" CALL_END, 10000},
    {"lists, 32 deep", CALL "{\"a\":[", "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[#]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]],",
     "0]}" CALL_END, 1000},
    {"of one letter", USER, "a", USER_END, 1000000},
    {"spaces", USER, " ", USER_END, 1000000},
    {"pairs of combining marks", USER, "\u0301\u0323", USER_END, 250000},
    {"Chinese sentences", USER, "这个循环多读了一项，所以我要修改比较。", USER_END, 10000},
    {"escaped Russian words", USER, "\\u043f\\u0440\\u0438\\u0432\\u0435\\u0442 ", USER_END, 10000},
};

typedef struct {
    double parse, text, tokens; // milliseconds
    int token_count;
} timing;

// Lowers `*best` to the time since `*start`, and starts anew.
static void take_lap(double *best, double *start) {
    const double now = thread_milliseconds();
    *best = fmin(*best, now - *start);
    *start = now;
}

static void run_once(timing *best, const emtri_vocabulary *vocabulary, em_string body) {
    emtri_error error;
    emtri_request *request;
    char *text;
    size_t length;
    int32_t *tokens;
    double start = thread_milliseconds();
    assert_ok(emtri_request_parse(&request, EMTRI_DIALECT_CHAT, body.data, body.length, vocabulary, NULL, &error));
    take_lap(&best->parse, &start);
    assert_ok(emtri_prompt_text(vocabulary, request->conversation, &text, &length, &error));
    take_lap(&best->text, &start);
    assert_ok(emtri_prompt_tokens(vocabulary, request->conversation, &tokens, &best->token_count, &error));
    take_lap(&best->tokens, &start);
    emtri_free(tokens);
    emtri_free(text);
    emtri_request_free(request);
}

static void time_body(const char *name, const emtri_vocabulary *vocabulary, em_string body) {
    timing best = {INFINITY, INFINITY, INFINITY, 0};
    const double end = thread_milliseconds() + ENOUGH_MILLISECONDS;
    for (int run = 0; run < MOST_RUNS && thread_milliseconds() < end; run++)
        run_once(&best, vocabulary, body);
    printf("| %s | %zu | %d | %.2f | %.2f | %.2f | %.2f |\n", name, body.length, best.token_count, best.parse,
           best.text, best.tokens, best.parse + best.tokens);
}

static void time_workload(const char *folder, const char *name, const emtri_vocabulary *vocabulary) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    size_t length;
    char *body = read_whole_file(path, &length);
    time_body(name, vocabulary, (em_string){body, length});
    free(body);
}

static void append_unit(em_buffer *body, const char *unit, int number) {
    for (const char *mark = strchr(unit, '#'); mark; mark = strchr(unit, '#')) {
        char digits[16];
        snprintf(digits, sizeof digits, "%d", number);
        em_buffer_append(body, (em_string){unit, mark - unit});
        em_buffer_append_text(body, digits);
        unit = mark + 1;
    }
    em_buffer_append_text(body, unit);
}

static void time_shape(const shape *form, int count, const emtri_vocabulary *vocabulary) {
    em_buffer body = {0};
    em_buffer_append_text(&body, form->start);
    for (int i = 0; i < count; i++)
        append_unit(&body, form->unit, i);
    em_buffer_append_text(&body, form->end);
    char name[64];
    snprintf(name, sizeof name, "%d %s", count, form->name);
    time_body(name, vocabulary, em_buffer_string(&body));
    em_buffer_free(&body);
}

static emtri_vocabulary *time_opening(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/thin.gguf", folder);
    emtri_error error;
    emtri_vocabulary *vocabulary = NULL;
    double best = INFINITY;
    for (int run = 0; run < OPENINGS; run++) {
        emtri_vocabulary_close(vocabulary);
        double start = thread_milliseconds();
        assert_ok(emtri_vocabulary_open(&vocabulary, path, NULL, &error));
        take_lap(&best, &start);
    }
    printf("| opening the vocabulary | | | | | | %.2f |\n", best);
    return vocabulary;
}

int main(int argc, char **argv) {
    static const char *const workloads[] = {"small.json", "100k-tokens.json", "1mb.json", "10mb.json"};
    if (argc < 2) {
        fprintf(stderr, "usage: prompt_bench FOLDER [WORD]\n");
        return 2;
    }
    const char *word = argc > 2 ? argv[2] : "";
    printf("| Input | Bytes | Tokens | Parse, ms | To text, ms | To tokens, ms | Parse and tokens, ms |\n");
    printf("|---|--:|--:|--:|--:|--:|--:|\n");
    emtri_vocabulary *vocabulary = time_opening(argv[1]);
    for (size_t i = 0; i < EM_COUNT(workloads); i++)
        if (strstr(workloads[i], word))
            time_workload(argv[1], workloads[i], vocabulary);
    for (size_t i = 0; i < EM_COUNT(shapes); i++) {
        if (strstr(shapes[i].name, word)) {
            time_shape(&shapes[i], shapes[i].count, vocabulary);
            time_shape(&shapes[i], 10 * shapes[i].count, vocabulary);
        }
    }
    emtri_vocabulary_close(vocabulary);
    return 0;
}
