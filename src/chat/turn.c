#include "chat/turn.h"

em_turn_builder em_turn_builder_start(void) {
    return (em_turn_builder){.turn = {.role = EM_ROLE_ASSISTANT, .has_reasoning = true}};
}

void em_turn_builder_free(em_turn_builder *builder) {
    em_message_clear(&builder->turn);
    em_buffer_free(&builder->name);
    em_buffer_free(&builder->arguments);
}

static void add_call(em_turn_builder *builder) {
    const em_string name = em_buffer_string(&builder->name);
    em_call call = {.name = json_stringn(name.data, name.length)};
    builder->failed |= !call.name ||
                       em_json_parse(&call.arguments, em_buffer_string(&builder->arguments), "", NULL) != EMTRI_OK ||
                       em_message_add_call(&builder->turn, call, NULL) != EMTRI_OK;
    json_decref(call.name);
    json_decref(call.arguments);
    em_buffer_clear(&builder->name);
    em_buffer_clear(&builder->arguments);
}

void em_turn_builder_take(void *builder, const emtri_event *event) {
    em_turn_builder *parts = builder;
    const em_string text = {event->text, event->length};
    if (event->kind == EMTRI_EVENT_REASONING)
        em_buffer_append(&parts->turn.reasoning, text);
    else if (event->kind == EMTRI_EVENT_TEXT)
        em_buffer_append(&parts->turn.text, text);
    else if (event->kind == EMTRI_EVENT_CALL)
        em_buffer_append(&parts->name, text);
    else if (event->kind == EMTRI_EVENT_ARGUMENTS)
        em_buffer_append(&parts->arguments, text);
    else if (event->kind == EMTRI_EVENT_CALL_END)
        add_call(parts);
}

emtri_status em_turn_builder_status(const em_turn_builder *builder, emtri_error *error) {
    const bool failed = builder->failed || builder->turn.reasoning.failed || builder->turn.text.failed ||
                        builder->name.failed || builder->arguments.failed;
    return failed ? EM_OUT_OF_MEMORY(error) : EMTRI_OK;
}
