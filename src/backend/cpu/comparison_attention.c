// Compares the kernels of attention and of block selection.
#include "backend/cpu/comparison.h"

#include "backend/cpu/attention_kernels.h"
#include "base/util.h"
#include "format/random_weights.h"

#include <math.h>

enum { MOST_QUADS = 3, RUNS = 3, MOST_SUMS = MOST_QUADS * EM_QUAD * EM_MAX_HEAD_WIDTH };

// The same keys or values in both forms.
typedef struct {
    float *floats;
    uint16_t *halves;
} entries;

static entries allocate_entries(em_comparison *self, size_t count) {
    return (entries){em_case_buffer(self, count * sizeof(float)), em_case_buffer(self, count * sizeof(uint16_t))};
}

static void round_to_halves(entries both, size_t count) {
    em_weight_type_by_id(EM_F16)->encode(both.halves, both.floats, count);
    em_weight_type_by_id(EM_F16)->decode(both.floats, both.halves, count);
}

// ---- Attention ----

// One table's way through several runs.
typedef struct {
    em_quad_scores scores[MOST_QUADS];
    const em_attention_kernels *kernels;
    em_run run;
    em_quad_softmax softmax[MOST_QUADS];
    float sums[MOST_SUMS];
} attention_state;

static void start(attention_state *state, const em_kernels *kernels, int width) {
    *state = (attention_state){.kernels = em_attention_kernels_for(kernels, width)};
    for (int query = 0; query < MOST_QUADS * EM_QUAD; query++)
        state->softmax[query / EM_QUAD].maximum[query % EM_QUAD] = -INFINITY;
}

static void compare_run(em_comparison *self, attention_state *got, attention_state *wanted, const float *queries,
                        int quads) {
    const em_run run = wanted->run;
    wanted->kernels->score(wanted->scores, queries, quads, run, (em_lookahead){0});
    got->kernels->score(got->scores, queries, quads, got->run, (em_lookahead){0});
    for (int quad = 0; quad < quads; quad++) {
        float *scores = &got->scores[quad].of_key[0][0];
        const float *wanted_scores = &wanted->scores[quad].of_key[0][0];
        const size_t count = (size_t)run.count * EM_QUAD;
        em_case_expect_close(self, scores, wanted_scores, count, 4 * run.width * 0x1p-22, "score");
        memcpy(scores, wanted_scores, count * sizeof *scores);
        wanted->kernels->weigh(&wanted->softmax[quad], &wanted->scores[quad], run.count);
        got->kernels->weigh(&got->softmax[quad], &got->scores[quad], run.count);
        em_case_expect_close(self, scores, wanted_scores, count, 5e-7, "weight");
        em_case_expect_close(self, got->softmax[quad].maximum, wanted->softmax[quad].maximum, EM_QUAD, 0, "maximum");
        em_case_expect_close(self, got->softmax[quad].total, wanted->softmax[quad].total, EM_QUAD, 1e-5, "total");
    }
    wanted->kernels->mix(wanted->sums, wanted->softmax, wanted->scores, quads, run, (em_lookahead){0});
    got->kernels->mix(got->sums, got->softmax, got->scores, quads, got->run, (em_lookahead){0});
    em_case_expect_close(self, got->sums, wanted->sums, MOST_SUMS, 1e-5, "weighted sum");
}

void em_compare_attention(em_comparison *self, int width) {
    em_case_begin(self, "attention %d wide", width);
    const int quads = em_case_between(self, 1, MOST_QUADS);
    const float *queries = em_case_floats(self, (size_t)quads * EM_QUAD * width, 4);
    const entries both = allocate_entries(self, (size_t)EM_RUN_KEYS * width);
    attention_state got;
    attention_state wanted;
    start(&got, self->fast, width);
    start(&wanted, &self->plain, width);
    for (int run = 0; run < RUNS && em_case_goes_on(self); run++) {
        const int count = em_case_between(self, 1, EM_RUN_KEYS);
        em_random_floats(both.floats, (size_t)count * width, 1, &self->random);
        round_to_halves(both, (size_t)count * width);
        wanted.run = (em_run){both.floats, false, count, width};
        got.run = run % 2 ? wanted.run : (em_run){both.halves, true, count, width};
        compare_run(self, &got, &wanted, queries, quads);
    }
}

// ---- The screen ----

static int best_key(const float *query, const float *keys, int count, int width) {
    int best = 0;
    float best_score = -INFINITY;
    for (int key = 0; key < count; key++) {
        const float score = em_dot(query, keys + key * width, width);
        if (score > best_score) {
            best = key;
            best_score = score;
        }
    }
    return best;
}

// Each query's best key must be marked, and few others may be.
void em_compare_screen(em_comparison *self, int width, bool aligned) {
    em_case_begin(self, "the index scan %d wide", width);
    const int count = em_case_between(self, EM_SCREEN_KEYS / 2, EM_SCREEN_KEYS);
    float *queries = em_case_floats(self, (size_t)EM_SCREEN_QUERIES * width, 1);
    const entries keys = allocate_entries(self, (size_t)count * width);
    em_screen_queries *coded_queries = em_case_buffer(self, sizeof *coded_queries);
    em_screen_keys *coded_keys = em_case_buffer(self, sizeof *coded_keys);
    if (!em_case_goes_on(self))
        return;
    em_random_floats(keys.floats, (size_t)count * width, 1, &self->random);
    for (int i = 0; aligned && i < width; i++)
        queries[i] = keys.floats[i] = 1;
    round_to_halves(keys, (size_t)count * width);

    const em_screen_kernels *screen = self->fast->attention->screen;
    em_case_expect(self, screen->code_queries(coded_queries, queries, width), "the queries can be coded");
    em_case_expect(self, screen->code_keys(coded_keys, keys.halves, count, width), "the keys can be coded");
    if (!em_case_goes_on(self))
        return;
    const float margins[EM_SCREEN_QUERIES] = {0};
    uint32_t marks[EM_SCREEN_KEYS];
    screen->mark(marks, coded_queries, coded_keys, margins, (em_lookahead){0});
    for (int query = 0; query < EM_SCREEN_QUERIES; query++)
        em_case_expect(self, marks[best_key(queries + query * width, keys.floats, count, width)] >> query & 1,
                       "the best key is marked");
    int marked = 0;
    for (int key = 0; key < count; key++)
        marked += __builtin_popcount(marks[key]);
    em_case_expect(self, aligned || marked < EM_SCREEN_QUERIES * count / 3, "most keys are ruled out");
}
