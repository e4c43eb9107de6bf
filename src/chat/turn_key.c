#include "chat/turn_key.h"

#include "base/scan.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void write_meaning(em_buffer *out, json_t *value);

static void write_text(em_buffer *out, em_string text) {
    em_buffer_append_text(out, "\"");
    em_json_write_escaped(out, text);
    em_buffer_append_text(out, "\"");
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// By name, and without the null ones.
static void write_members(em_buffer *out, json_t *object) {
    const char **names = calloc(json_object_size(object) + 1, sizeof *names);
    if (!names) {
        out->failed = true;
        return;
    }
    size_t count = 0;
    for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member))
        if (!json_is_null(json_object_iter_value(member)))
            names[count++] = json_object_iter_key(member);
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++) {
        write_text(out, em_string_of(names[i]));
        write_meaning(out, json_object_get(object, names[i]));
    }
    free(names);
}

static void write_meaning(em_buffer *out, json_t *value) {
    if (json_is_object(value)) {
        em_buffer_append_text(out, "{");
        write_members(out, value);
    } else if (json_is_array(value)) {
        em_buffer_append_text(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++)
            write_meaning(out, json_array_get(value, i));
    } else if (json_is_real(value) && json_real_value(value) == floor(json_real_value(value))) {
        // JavaScript writes 1.0 as 1, and -0.0 as 0.
        char digits[DBL_MAX_10_EXP + 3];
        snprintf(digits, sizeof digits, "%.0f", json_real_value(value) + 0.0);
        em_buffer_append_text(out, digits);
    } else {
        em_json_write(out, value);
    }
    em_buffer_append_text(out, ";");
}

bool em_turn_key_make(em_turn_key *key, em_digest salt, em_digest scope, em_turn_view turn) {
    const em_digest context[] = {salt, scope, {turn.history.high64, turn.history.low64}};
    em_buffer meaning = {0};
    em_buffer_append(&meaning, (em_string){(const char *)context, sizeof context});
    write_text(&meaning, em_trim(turn.text));
    for (size_t i = 0; i < turn.call_count; i++) {
        write_meaning(&meaning, turn.calls[i].name);
        write_meaning(&meaning, turn.calls[i].arguments);
    }
    const em_string reasoning = em_trim(turn.reasoning);
    const bool made = !meaning.failed;
    if (made)
        *key = (em_turn_key){em_secure_digest(meaning.data, meaning.length),
                             em_secure_digest(reasoning.data, reasoning.length)};
    em_buffer_free(&meaning);
    return made;
}
