#include "engine/draft/speculator.h"

#include "base/error.h"

#include <stdlib.h>

// The grammar forces the text, and the model may still spell it with other tokens.
static const float foreseen_confidence = 0.9F;
// With this many tokens to be had for nothing, a network's proposal is not worth its time.
static const double ample_yield = 3;

// ---- Creation ----

static emtri_status create_drafts(em_speculator *speculator, const em_devices *devices, const emtri_observer *observer,
                                  emtri_error *error) {
    for (int i = 0; i < speculator->lane_count; i++) {
        speculator->lanes[i].tokens = calloc(speculator->context, sizeof(int32_t));
        if (!speculator->lanes[i].tokens)
            return EM_OUT_OF_MEMORY(error);
    }
    EM_TRY(em_lookup_create(&speculator->drafts[EM_FROM_LOOKUP], speculator->lane_count, speculator->context, error));
    return em_network_draft_create(&speculator->drafts[EM_FROM_NETWORK], devices, observer, error);
}

emtri_status em_speculator_create(em_speculator *speculator, const em_devices *devices,
                                  const emtri_engine_options *options, emtri_error *error) {
    const int lanes = devices->plan.sequences;
    const int wanted = options->draft_tokens ? options->draft_tokens : EMTRI_MAX_DRAFT_TOKENS;
    *speculator = (em_speculator){.most_guesses = EM_MAX(0, EM_MIN(wanted, EMTRI_MAX_DRAFT_TOKENS)),
                                  .vocabulary = devices->model->sizes.vocabulary,
                                  .block_tokens = devices->model->sizes.block_tokens,
                                  .context = devices->plan.context,
                                  .lanes = calloc(lanes, sizeof(em_lane)),
                                  .costs = calloc(lanes, sizeof(em_step_cost)),
                                  .streams = calloc(lanes, sizeof(em_lane *)),
                                  .bids = calloc(lanes, sizeof(em_bid *))};
    if (!speculator->lanes || !speculator->costs || !speculator->streams || !speculator->bids)
        return EM_OUT_OF_MEMORY(error);
    speculator->lane_count = lanes;
    for (int i = 0; i < lanes; i++) {
        speculator->lanes[i] = (em_lane){.speculator = speculator, .number = i};
        speculator->costs[i] = em_step_cost_start(i + 1);
    }
    return speculator->most_guesses > 0 ? create_drafts(speculator, devices, &options->observer, error) : EMTRI_OK;
}

void em_speculator_free(em_speculator *speculator) {
    for (int source = 0; source < EM_GUESS_SOURCES; source++)
        if (speculator->drafts[source])
            speculator->drafts[source]->steps->free(speculator->drafts[source]);
    for (int i = 0; i < speculator->lane_count; i++)
        free(speculator->lanes[i].tokens);
    free(speculator->lanes);
    free(speculator->costs);
    free(speculator->streams);
    free(speculator->bids);
}

// ---- Lanes ----

static void end_step(em_lane *lane) {
    for (int source = 0; source < EM_GUESS_SOURCES; source++)
        lane->proposals[source].count = 0;
    lane->bid = (em_bid){0};
    lane->network_seconds = 0;
}

static int common_length(const em_lane *lane, const int32_t *tokens, int count) {
    int length = 0;
    while (length < EM_MIN(lane->length, count) && lane->tokens[length] == tokens[length])
        length++;
    return length;
}

// What a lane would lose counts against it, so that a new conversation takes an empty lane rather than another's.
em_lane *em_lane_take(em_speculator *speculator, em_digest scope, const int32_t *tokens, int count) {
    em_lane *best = speculator->lanes;
    int best_kept = 0;
    for (em_lane *lane = best; lane < speculator->lanes + speculator->lane_count; lane++) {
        if (lane->taken)
            continue;
        const int kept = em_digest_compare(lane->scope, scope) == 0 ? common_length(lane, tokens, count) : 0;
        if (lane == best || best->taken || kept - (lane->length - kept) > best_kept - (best->length - best_kept)) {
            best = lane;
            best_kept = kept;
        }
    }
    em_lane_forget(best, best_kept);
    best->taken = true;
    best->scope = scope;
    best->credit = em_credit_start();
    return best;
}

void em_lane_leave(em_lane *lane) {
    end_step(lane);
    lane->taken = false;
}

void em_lane_forget(em_lane *lane, int length) {
    if (length >= lane->length)
        return;
    lane->length = length;
    em_draft *const *drafts = lane->speculator->drafts;
    for (int source = 0; source < EM_GUESS_SOURCES; source++)
        if (drafts[source])
            drafts[source]->steps->forget(drafts[source], lane->number, length);
}

void em_lane_observe(em_lane *lane, const em_observation *seen) {
    if (lane->speculator->most_guesses == 0)
        return;
    em_lane_forget(lane, seen->position);
    const int end = seen->position + seen->count;
    memcpy(lane->tokens + lane->length, seen->tokens + lane->length, (end - lane->length) * sizeof *lane->tokens);
    lane->length = end;
    em_draft *const *drafts = lane->speculator->drafts;
    for (int source = 0; source < EM_GUESS_SOURCES; source++)
        if (drafts[source])
            drafts[source]->steps->observe(drafts[source], lane->number, seen);
}

// ---- A step ----

// A caller's guesses and a network's with broken weights can be anything.
static void cut_at_nonsense(em_proposal *proposal, int most, int vocabulary) {
    const int count = EM_MIN(proposal->count, most);
    for (proposal->count = 0; proposal->count < count; proposal->count++) {
        const int32_t token = proposal->tokens[proposal->count];
        const float confidence = proposal->confidences[proposal->count];
        if (token < 0 || token >= vocabulary || !(confidence >= 0 && confidence <= 1))
            return;
    }
}

static void consider(em_lane *lane, em_guess_source source, int most) {
    cut_at_nonsense(&lane->proposals[source], most, lane->speculator->vocabulary);
    const em_bid bid = em_bid_for(&lane->proposals[source], &lane->records[source]);
    if (em_bid_yield(&bid, bid.count) > em_bid_yield(&lane->bid, lane->bid.count)) {
        lane->bid = bid;
        lane->source = source;
    }
}

static void ask_generator(em_lane *lane, const emtri_generator *generator, int most) {
    em_proposal *proposal = &lane->proposals[EM_FROM_GRAMMAR];
    proposal->count = generator->foresee(generator->user, proposal->tokens, most);
    for (int i = 0; i < most; i++)
        proposal->confidences[i] = foreseen_confidence;
    consider(lane, EM_FROM_GRAMMAR, most);
}

static void ask_draft(em_lane *lane, em_guess_source source, const int32_t *tokens, int count, int most) {
    em_draft *draft = lane->speculator->drafts[source];
    draft->steps->propose(draft, lane->number, tokens, count, most, &lane->proposals[source]);
    consider(lane, source, most);
}

void em_speculator_add(em_lane *lane, const int32_t *tokens, int count, const emtri_generator *generator) {
    em_speculator *speculator = lane->speculator;
    end_step(lane);
    speculator->streams[speculator->stream_count] = lane;
    speculator->bids[speculator->stream_count++] = &lane->bid;
    const int end = EM_MIN(EM_ROUND_UP(count, speculator->block_tokens), speculator->context);
    const int most = EM_MIN(speculator->most_guesses, end - count);
    if (most <= 0 || lane->length != count - 1)
        return;
    if (generator->foresee)
        ask_generator(lane, generator, most);
    ask_draft(lane, EM_FROM_LOOKUP, tokens, count, most);
    if (speculator->drafts[EM_FROM_NETWORK] && lane->credit > 0 &&
        em_bid_yield(&lane->bid, lane->bid.count) < ample_yield) {
        const double start = emtri_seconds();
        ask_draft(lane, EM_FROM_NETWORK, tokens, count, most);
        lane->network_seconds = emtri_seconds() - start;
    }
}

int em_speculator_choose(em_speculator *speculator, int most_guesses) {
    const int streams = speculator->stream_count;
    speculator->stream_count = 0;
    if (streams == 0)
        return 0;
    const em_step_cost *cost = &speculator->costs[streams - 1];
    const int guesses = em_choose_depths(cost, speculator->bids, EM_MIN(most_guesses, EM_MAX_STEP_GUESSES));
    for (int i = 0; i < streams; i++) {
        em_lane *lane = speculator->streams[i];
        const em_bid *own_bid = lane->source == EM_FROM_NETWORK ? &lane->bid : NULL;
        lane->credit = em_credit_after(lane->credit, cost, own_bid, lane->network_seconds);
    }
    return guesses;
}

void em_speculator_note_step(em_speculator *speculator, int streams, int guesses, double seconds) {
    em_step_cost_note(&speculator->costs[streams - 1], guesses, seconds);
}

void em_speculator_note_prompt(em_speculator *speculator) {
    for (int i = 0; i < speculator->lane_count; i++)
        em_step_cost_doubt(&speculator->costs[i]);
}

// Every proposal is judged by what was drawn, checked or not. So a draft that has begun to pay is noticed at no cost.
static void judge_proposals(em_lane *lane, int place, int32_t drawn) {
    for (int source = 0; source < EM_GUESS_SOURCES; source++) {
        em_proposal *proposal = &lane->proposals[source];
        if (place >= proposal->count)
            continue;
        em_track_record_note(&lane->records[source], proposal->confidences[place], proposal->tokens[place] == drawn);
        if (proposal->tokens[place] != drawn)
            proposal->count = 0;
    }
}

em_verdict em_lane_draw(em_lane *lane, float *logits, const emtri_generator *generator) {
    em_verdict verdict = {.drafted = lane->bid.depth};
    for (;; verdict.accepted++, logits += lane->speculator->vocabulary) {
        verdict.goes_on = generator->next_token(generator->user, logits, &verdict.next);
        if (!verdict.goes_on)
            break;
        judge_proposals(lane, verdict.accepted, verdict.next);
        if (verdict.accepted == verdict.drafted || verdict.next != em_lane_guesses(lane)[verdict.accepted])
            break;
    }
    end_step(lane);
    return verdict;
}
