// Speculative decoding, as a sequence and the scheduler both do it. For a step: add each stream, choose, evaluate each
// lane's latest token with its guesses after it, draw, and observe the rows that were kept.
//
// Each token is drawn from the model's own logits by the caller's ordinary means, and a guess only decides whether the
// next row's logits are of use. So no draft can change what is drawn, or its distribution.
#pragma once

#include "base/digest.h"
#include "engine/draft/controller.h"

typedef enum { EM_FROM_GRAMMAR, EM_FROM_LOOKUP, EM_FROM_NETWORK, EM_GUESS_SOURCES } em_guess_source;

// Beyond this, a batch costs as much for each row as it does for a stream.
enum { EM_MAX_STEP_GUESSES = 32 };

typedef struct em_speculator em_speculator;

// What is known of one sequence.
typedef struct {
    em_speculator *speculator;
    int number;
    bool taken;
    em_digest scope; // of the sequence that last had it
    int32_t *tokens; // [context]: those that the drafts hold
    int length;
    em_track_record records[EM_GUESS_SOURCES];
    em_credit credit; // the network's

    // In a step:
    em_proposal proposals[EM_GUESS_SOURCES];
    double network_seconds;
    em_guess_source source; // whose proposal is bid
    em_bid bid;
} em_lane;

struct em_speculator {
    int most_guesses; // for one sequence; 0: there are no drafts
    int vocabulary, block_tokens, context;
    em_draft *drafts[EM_GUESS_SOURCES]; // NULL for a source that is none, or is absent
    em_lane *lanes;
    int lane_count;
    em_step_cost *costs; // [lane_count]: with one stream, with two, and so on

    // The step that is being made.
    em_lane **streams;
    em_bid **bids;
    int stream_count;
};

// After the devices are loaded; it must not move. Free it after a failure too, and before them.
emtri_status em_speculator_create(em_speculator *speculator, const em_devices *devices,
                                  const emtri_engine_options *options, emtri_error *error);
void em_speculator_free(em_speculator *speculator);

// The free lane that best suits a sequence which begins with these tokens. There must be one. Another cache
// scope's tokens are neither kept nor compared, since that would show in how well the drafts guess.
em_lane *em_lane_take(em_speculator *speculator, em_digest scope, const int32_t *tokens, int count);
// It keeps what it knows, for a sequence that may continue this one.
void em_lane_leave(em_lane *lane);
void em_lane_forget(em_lane *lane, int length);
void em_lane_observe(em_lane *lane, const em_observation *seen);

// The last of the tokens is drawn and not yet evaluated. The guesses stay within its page, so they need no other.
void em_speculator_add(em_lane *lane, const int32_t *tokens, int count, const emtri_generator *generator);
// Settles how many guesses each added lane has, and gives their sum.
int em_speculator_choose(em_speculator *speculator, int most_guesses);
// The time of a step that held nothing but streams.
void em_speculator_note_step(em_speculator *speculator, int streams, int guesses, double seconds);
// A sequence begins to decode after its prompt, so steps may take another time than they did.
void em_speculator_note_prompt(em_speculator *speculator);

// [lane->bid.depth]
static inline const int32_t *em_lane_guesses(const em_lane *lane) {
    return lane->proposals[lane->source].tokens;
}

typedef struct {
    int drafted, accepted; // the rows of the accepted guesses are kept
    bool goes_on;
    int32_t next; // if so: the token after them
} em_verdict;

// `logits` are [1 + lane->bid.depth][vocabulary]. It also serves a lane that was not added, and then draws one token.
em_verdict em_lane_draw(em_lane *lane, float *logits, const emtri_generator *generator);

static inline void em_count_verdict(emtri_draft_counts *counts, em_verdict verdict) {
    counts->drafted += verdict.drafted;
    counts->accepted += verdict.accepted;
    counts->checks += verdict.drafted > 0;
}
