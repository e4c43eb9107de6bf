// The splitter finds the reasoning and the tags' prefixes. This reads the tags, and opens and ends the calls.
#include "chat/parser.h"

#include "base/scan.h"
#include "chat/grammar/tool_rules.h"
#include "chat/markers.h"
#include "text/unicode.h"

#include <utf8proc.h>

enum { MAX_TAG_BYTES = 4096 }; // what is longer is text

static bool is_out_of_memory(const em_parser *parser) {
    return parser->failed || parser->tag.failed || parser->layout.failed;
}

// What is emitted before a failure is right.
static void emit_event(em_parser *parser, emtri_event_kind kind, em_string text) {
    if ((text.length > 0 || kind == EMTRI_EVENT_CALL_END) && !is_out_of_memory(parser))
        parser->emit(parser->user, &(emtri_event){.kind = kind, .text = text.data, .length = text.length});
}

static void add_text(em_parser *parser, em_string text) {
    if (parser->arguments) {
        em_arguments_add_text(parser->arguments, text);
    } else if (parser->after_tag && em_trim(text).length == 0) {
        em_buffer_append(&parser->layout, text);
    } else {
        emit_event(parser, EMTRI_EVENT_TEXT, em_buffer_string(&parser->layout));
        emit_event(parser, EMTRI_EVENT_TEXT, text);
        em_buffer_clear(&parser->layout);
        parser->after_tag = false;
    }
}

// ---- Calls ----

static void flush_arguments(em_parser *parser) {
    if (!parser->arguments)
        return;
    emit_event(parser, EMTRI_EVENT_ARGUMENTS, em_arguments_take(parser->arguments));
    parser->failed |= em_arguments_out_of_memory(parser->arguments);
}

static void end_call(em_parser *parser) {
    if (!parser->arguments)
        return;
    em_arguments_end(parser->arguments);
    flush_arguments(parser);
    emit_event(parser, EMTRI_EVENT_CALL_END, em_string_of(""));
    em_arguments_free(parser->arguments);
    parser->arguments = NULL;
}

// NULL for a tool that is not declared: the model may know it from the history.
static const json_t *tool_named(const json_t *tools, em_string name) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (em_strings_equal(em_json_string(json_object_get(tool, "name")), name))
            return tool;
    }
    return NULL;
}

static void begin_call(em_parser *parser, em_string name) {
    json_t *schema = json_object_get(tool_named(parser->tools, name), "parameters");
    parser->arguments = em_arguments_create(schema, parser->grammar, em_rule_of_tool(parser->grammar, name));
    parser->failed |= !parser->arguments;
    emit_event(parser, EMTRI_EVENT_CALL, name);
}

// ---- Tags ----

static bool is_quote(char byte) {
    return byte == '"' || byte == '\'';
}

// Empty unless the tag begins a call.
static em_string invoked_name(em_string tag) {
    if (!em_string_has_prefix(tag, em_string_of(EM_INVOKE)))
        return em_string_of("");
    em_string name = em_trim(em_string_after(tag, strlen(EM_INVOKE)));
    if (name.length > 0 && is_quote(name.data[0]))
        name = em_string_after(name, 1);
    if (name.length > 0 && is_quote(name.data[name.length - 1]))
        name.length--;
    return name;
}

// False if the tag is none of those that frame calls.
static bool obey_framing(em_parser *parser, em_string tag) {
    const em_string name = invoked_name(tag);
    const bool opens_block = !parser->arguments && em_string_is(tag, "tool_call");
    const bool closes_block = em_string_is(tag, "/tool_call");
    if (name.length == 0 && !opens_block && !closes_block && !em_string_is(tag, "/invoke"))
        return false;
    end_call(parser);
    if (name.length > 0)
        begin_call(parser, name);
    parser->in_block = opens_block || (parser->in_block && !closes_block);
    parser->after_tag = true;
    em_buffer_clear(&parser->layout);
    return true;
}

// A prefix that begins no markup is text like any other.
static void release_tag(em_parser *parser) {
    parser->in_tag = false;
    add_text(parser, em_string_of(EM_TAG_PREFIX));
    add_text(parser, em_buffer_string(&parser->tag));
}

static void end_tag(em_parser *parser, em_string tag) {
    parser->in_tag = false;
    const bool is_expected = parser->arguments && em_arguments_expect(parser->arguments, tag);
    if (!is_expected && obey_framing(parser, tag))
        return;
    if (parser->arguments)
        parser->abandoned = !em_arguments_add_tag(parser->arguments, tag);
    else
        release_tag(parser);
}

// White space may follow the prefix, and the model sometimes leaves out the "<" of an invoke tag.
static bool may_be_tag(em_string text) {
    const em_string invoke = em_string_of(EM_INVOKE);
    return em_string_has_prefix(invoke, text) || em_string_has_prefix(text, invoke) || text.data[0] == '<';
}

static void add_to_tag(em_parser *parser, em_string character) {
    // Few JSON readers take a NUL in a key.
    em_buffer_append(&parser->tag, character.data[0] ? character : em_string_of(EM_REPLACEMENT_CHARACTER));
    const em_string text = em_trim_start(em_buffer_string(&parser->tag));
    if (parser->tag.failed || parser->tag.length > MAX_TAG_BYTES || !may_be_tag(text)) {
        release_tag(parser);
    } else if (character.data[0] == '>') {
        const em_string inside = em_string_after(text, text.data[0] == '<');
        if (!parser->arguments || !em_arguments_tag_goes_on(parser->arguments, inside))
            end_tag(parser, (em_string){inside.data, inside.length - 1});
    }
}

static void begin_tag(em_parser *parser) {
    if (parser->in_tag && em_trim(em_buffer_string(&parser->tag)).length > 0)
        release_tag(parser);
    parser->in_tag = true;
    em_buffer_clear(&parser->tag);
}

static void take_answer(em_parser *parser, em_string text) {
    while (parser->in_tag && text.length > 0) {
        const size_t character_bytes = (size_t)utf8proc_utf8class[(uint8_t)text.data[0]];
        add_to_tag(parser, (em_string){text.data, character_bytes});
        text = em_string_after(text, character_bytes);
    }
    if (text.length > 0 && !parser->abandoned)
        add_text(parser, text);
}

static void take_piece(void *user, em_piece_kind kind, em_string text) {
    em_parser *parser = user;
    if (parser->abandoned || is_out_of_memory(parser))
        return;
    if (kind == EM_PIECE_REASONING)
        emit_event(parser, EMTRI_EVENT_REASONING, text);
    else if (kind == EM_PIECE_TAG_PREFIX)
        begin_tag(parser);
    else
        take_answer(parser, text);
    flush_arguments(parser);
}

// ---- The interface ----

void em_parser_start(em_parser *parser, em_split_state state, json_t *tools, em_emit_fn *emit, void *user) {
    *parser = (em_parser){
        .emit = emit,
        .user = user,
        .tools = json_incref(tools),
        .splitter = {.emit = take_piece, .user = parser, .state = state},
    };
}

void em_parser_free(em_parser *parser) {
    em_arguments_free(parser->arguments);
    json_decref(parser->tools);
    em_buffer_free(&parser->tag);
    em_buffer_free(&parser->layout);
    *parser = (em_parser){0};
}

static emtri_status parser_status(const em_parser *parser, emtri_error *error) {
    return is_out_of_memory(parser) ? EM_OUT_OF_MEMORY(error) : EMTRI_OK;
}

emtri_status em_parser_push(em_parser *parser, em_string bytes, emtri_error *error) {
    em_splitter_push(&parser->splitter, bytes);
    return parser_status(parser, error);
}

emtri_status em_parser_finish(em_parser *parser, emtri_error *error) {
    em_splitter_finish(&parser->splitter);
    return parser_status(parser, error);
}

bool em_parser_in_markup(const em_parser *parser) {
    return parser->in_tag || parser->arguments;
}

bool em_parser_takes_as_text(const em_parser *parser, em_string bytes) {
    return !em_parser_in_markup(parser) && !(parser->after_tag && em_trim(bytes).length == 0) &&
           !em_splitter_in_reasoning(&parser->splitter) && !em_splitter_obeys(&parser->splitter, bytes);
}
