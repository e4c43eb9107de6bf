// Puts the results of tools into the order of their calls.
#include "chat/conversation.h"

#include <stdlib.h>

// An assistant's turn, and the messages after it up to the next one.
typedef struct {
    const em_message *turn; // NULL before the first
    em_message *following;
    size_t following_count;
} exchange;

// An object from each call's id to its position, or NULL if memory runs out.
static json_t *index_calls(const em_message *turn) {
    json_t *positions = json_object();
    for (size_t i = 0; i < turn->call_count; i++) {
        const em_string id = em_json_string(turn->calls[i].id);
        if (id.data && json_object_setn_new(positions, id.data, id.length, json_integer((json_int_t)i)) != 0) {
            json_decref(positions);
            return NULL;
        }
    }
    return positions;
}

// Copies each result to its call's position in `by_call`. False unless the ids pair results and calls beyond doubt.
static bool match_results(exchange span, const json_t *positions, em_message *by_call) {
    if (json_object_size(positions) != span.turn->call_count)
        return false;
    for (size_t i = 0; i < span.following_count; i++) {
        const em_message *result = &span.following[i];
        if (result->role != EM_ROLE_TOOL)
            continue;
        const em_string id = em_json_string(result->call_id);
        const json_t *position = json_object_getn(positions, id.data, id.length);
        if (!position || by_call[json_integer_value(position)].call_id)
            return false;
        by_call[json_integer_value(position)] = *result;
    }
    return true;
}

// The results take each other's places, so messages of other roles between them stay where they are.
static void place_results(exchange span, const em_message *by_call) {
    size_t place = 0;
    for (size_t call = 0; call < span.turn->call_count; call++) {
        if (!by_call[call].call_id)
            continue;
        while (span.following[place].role != EM_ROLE_TOOL)
            place++;
        span.following[place++] = by_call[call];
    }
}

static emtri_status sort_results(exchange span, emtri_error *error) {
    json_t *positions = index_calls(span.turn);
    em_message *by_call = calloc(span.turn->call_count, sizeof *by_call);
    const emtri_status status = positions && by_call ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
    if (status == EMTRI_OK && match_results(span, positions, by_call))
        place_results(span, by_call);
    json_decref(positions);
    free(by_call);
    return status;
}

static emtri_status order_exchange(const emtri_conversation *conversation, exchange span, emtri_error *error) {
    if (span.turn && span.turn->call_count > 0)
        return sort_results(span, error);
    for (size_t i = 0; i < span.following_count; i++)
        if (span.following[i].role == EM_ROLE_TOOL)
            return EM_FAIL(
                error, EMTRI_ERROR_ARGUMENT,
                "messages[%td] is a tool's result, but the last assistant message before it has no tool call",
                &span.following[i] - conversation->messages);
    return EMTRI_OK;
}

emtri_status em_conversation_order_results(emtri_conversation *conversation, emtri_error *error) {
    exchange span = {.following = conversation->messages};
    for (size_t i = 0; i < conversation->message_count; i++) {
        em_message *message = &conversation->messages[i];
        if (message->role == EM_ROLE_ASSISTANT) {
            EM_TRY(order_exchange(conversation, span, error));
            span = (exchange){.turn = message, .following = message + 1};
        } else {
            span.following_count++;
        }
    }
    return order_exchange(conversation, span, error);
}
