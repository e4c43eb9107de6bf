#include "chat/prompt_writer.h"

#include "chat/markers.h"

typedef enum { PART_FORMAT, PART_CONTENT, PART_TOKEN } part_kind;

// The kind and the length keep content from passing for the format.
static void hash_part(em_prompt_writer *out, part_kind kind, em_string bytes) {
    if (!out->history)
        return;
    const size_t header[] = {kind, bytes.length};
    XXH3_128bits_update(out->history, header, sizeof header);
    XXH3_128bits_update(out->history, bytes.data, bytes.length);
}

void em_put_format(em_prompt_writer *out, const char *format) {
    hash_part(out, PART_FORMAT, em_string_of(format));
    if (out->encoder)
        em_encode_marked(out->encoder, em_string_of(format));
    else
        em_buffer_append_text(&out->text, format);
}

void em_put_content(em_prompt_writer *out, em_string content) {
    hash_part(out, PART_CONTENT, content);
    if (out->encoder)
        em_encode_plain(out->encoder, content);
    else
        em_buffer_append(&out->text, content);
}

static void put_token(em_prompt_writer *out, int32_t token) {
    hash_part(out, PART_TOKEN, (em_string){(const char *)&token, sizeof token});
    if (out->encoder)
        em_encode_token(out->encoder, token);
    else
        em_buffer_append(&out->text, em_token_text(&out->tokenizer->table, token));
}

void em_put_json(em_prompt_writer *out, json_t *value) {
    em_buffer_clear(&out->scratch);
    em_json_write(&out->scratch, value);
    em_put_content(out, em_buffer_string(&out->scratch));
}

void em_put_tokens(em_prompt_writer *out, const em_token_list *tokens) {
    for (int i = 0; i < tokens->count; i++)
        put_token(out, tokens->ids[i]);
}

void em_put_message_text(em_prompt_writer *out, const em_message *message, em_string part) {
    const char *at = part.data;
    const char *end = part.data + part.length;
    for (size_t i = 0; i < message->media_count; i++) {
        const char *placeholder = message->text.data + message->media[i].offset;
        if (placeholder < at || placeholder >= end)
            continue;
        em_put_content(out, (em_string){at, placeholder - at});
        em_put_format(out, message->media[i].marker);
        at = placeholder + strlen(message->media[i].marker);
    }
    em_put_content(out, (em_string){at, end - at});
}

static bool is_structure(em_string tag) {
    return em_string_is(tag, EM_THINK_START) || em_string_is(tag, EM_THINK_END) || em_string_is(tag, EM_CALLS_START) ||
           em_string_is(tag, EM_CALLS_END);
}

void em_put_tag(em_prompt_writer *out, const char *opening, em_string name) {
    em_put_format(out, EM_TAG_PREFIX);
    em_buffer_clear(&out->scratch);
    em_buffer_append_text(&out->scratch, opening);
    em_buffer_append(&out->scratch, name);
    em_buffer_append_text(&out->scratch, ">");
    if (out->scratch.failed)
        return;
    // Some tags, such as <filename>, happen to be added tokens, and that token is how the model writes them.
    const em_string tag = em_buffer_string(&out->scratch);
    const int32_t token = is_structure(tag) ? EM_NO_TOKEN : em_added_token_id(out->tokenizer, tag);
    if (token == EM_NO_TOKEN)
        em_put_content(out, tag);
    else
        put_token(out, token);
}
