#include "support/text_samples.h"

#include "support/check.h"

#include <stdlib.h>

void append_fragments(em_buffer *out, const char *const *fragments, size_t fragment_count, int most, uint64_t *random) {
    for (uint64_t left = em_random_next(random) % (most + 1); left > 0; left--)
        em_buffer_append_text(out, fragments[em_random_next(random) % fragment_count]);
}

char *with_double_quotes(const char *body) {
    char *json = strdup(body);
    for (char *quote = strchr(json, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return json;
}

emtri_status try_request(emtri_conversation **conversation, const char *body, emtri_error *error) {
    char *json = with_double_quotes(body);
    const emtri_status status = emtri_conversation_parse(conversation, json, strlen(json), error);
    free(json);
    return status;
}

emtri_conversation *parse_request(const char *body) {
    emtri_error error;
    emtri_conversation *conversation;
    assert_ok(try_request(&conversation, body, &error));
    return conversation;
}

json_t *read_cases(const char *relative_path) {
    emtri_error error;
    size_t bytes;
    char *text = read_whole_file(reference_path(relative_path), &bytes);
    json_t *cases = json_array();
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        json_t *item;
        assert_ok(em_json_parse(&item, em_string_of(line), relative_path, &error));
        json_array_append_new(cases, item);
    }
    free(text);
    assert_true(json_array_size(cases) > 0);
    return cases;
}

em_string case_text(const json_t *item, const char *key) {
    const em_string text = em_json_string(json_object_get(item, key));
    assert_non_null(text.data);
    return text;
}

void assert_case_tokens(const json_t *item, const char *key, const int32_t *tokens, int count) {
    const json_t *wanted = json_object_get(item, key);
    const char *id = case_text(item, "id").data;
    for (int i = 0; i < count; i++)
        if (tokens[i] != json_integer_value(json_array_get(wanted, i)))
            fail_msg("%s: %s[%d] is not %d", id, key, i, tokens[i]);
    if ((size_t)count != json_array_size(wanted))
        fail_msg("%s: %d tokens are not all of %s", id, count, key);
}
