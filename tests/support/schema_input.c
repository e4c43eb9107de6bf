#include "support/schema_input.h"

#include "base/scan.h"
#include "support/constrained.h"
#include "support/schema_samples.h"

schema_input read_schema_input(const uint8_t *data, size_t size) {
    const em_string all = {(const char *)data, size};
    const char *line_end = size > 0 ? memchr(all.data + 1, '\n', size - 1) : NULL;
    schema_input input = {0};
    if (!line_end)
        return input;
    const size_t schema_bytes = (size_t)(line_end - all.data) - 1;
    input.flags = data[0];
    input.output = em_string_after(all, schema_bytes + 2);
    em_json_parse(&input.schema, (em_string){all.data + 1, schema_bytes}, "the schema", NULL);
    return input;
}

typedef struct {
    uint64_t *random;
    json_t *chosen;
    uint64_t seen;
} object_draw;

static void draw_among(object_draw *draw, json_t *value) {
    if (json_is_object(value) && em_random_next(draw->random) % ++draw->seen == 0)
        draw->chosen = value;
    for (size_t i = 0; i < json_array_size(value); i++)
        draw_among(draw, json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        draw_among(draw, json_object_iter_value(at));
}

// Any of the objects in `root`, each with the same chance.
static json_t *random_object(json_t *root, uint64_t *random) {
    object_draw draw = {0};
    draw.random = random;
    draw_among(&draw, root);
    return draw.chosen;
}

static json_t *random_keywords(uint64_t *random) {
    static const char *const keywords[] = {"{'type': ['string', 'null']}",
                                           "{'type': ['array', 'object']}",
                                           "{'type': 'integer'}",
                                           "{'$ref': '#'}",
                                           "{'$ref': '#/$defs/d0'}",
                                           "{'$ref': '#a', '$anchor': 'a'}",
                                           "{'required': ['a', 'item']}",
                                           "{'not': {}}",
                                           "{'enum': [1.0, '1', '', null, [], {}, [null], {'a': null}]}",
                                           "{'const': {'item': [1]}}",
                                           "{'minItems': 1}",
                                           "{'maxItems': 0}",
                                           "{'minProperties': 2}",
                                           "{'maxProperties': 1}",
                                           "{'minLength': 1}",
                                           "{'maxLength': 0}",
                                           "{'exclusiveMinimum': -1e-7}",
                                           "{'maximum': 0.5}",
                                           "{'additionalProperties': false}",
                                           "{'items': false}",
                                           "{'items': [{}], 'additionalItems': {'type': 'null'}}",
                                           "{'nullable': true}",
                                           "{'multipleOf': 7}",
                                           "{'multipleOf': 0.25}"};
    return quoted_json(keywords[em_random_next(random) % EM_COUNT(keywords)]);
}

// Keywords that hold a new schema, or a copy of a part of `root`.
static json_t *random_subschema(json_t *root, uint64_t *random) {
    const schema_sample sample = random_schema_sample(random, false);
    json_t *part = json_deep_copy(random_object(em_random_next(random) % 2 ? root : sample.schema, random));
    json_decref(sample.schema);
    json_decref(sample.value);
    switch (em_random_next(random) % 6) {
    case 0:
        return json_pack("{s[o]}", "allOf", part);
    case 1:
        return json_pack("{s[oo]}", "anyOf", part, random_keywords(random));
    case 2:
        return json_pack("{so}", "items", part);
    case 3:
        return json_pack("{so}", "additionalProperties", part);
    case 4:
        return json_pack("{s{so}}", "properties", em_random_next(random) % 2 ? "a" : "item", part);
    default:
        return part;
    }
}

static void mutate_schema(json_t *root, uint64_t *random) {
    json_t *object = random_object(root, random);
    const uint64_t choice = em_random_next(random) % 3;
    if (choice == 0 && json_object_size(object) > 0) {
        void *at = json_object_iter(object);
        for (uint64_t left = em_random_next(random) % json_object_size(object); left > 0; left--)
            at = json_object_iter_next(object, at);
        json_object_del(object, json_object_iter_key(at));
    } else {
        json_object_update_new(object, choice == 1 ? random_keywords(random) : random_subschema(root, random));
    }
}

static size_t rewrite_schema(uint8_t *data, size_t size, size_t most_bytes, schema_input input) {
    em_buffer text = {0};
    em_json_write(&text, input.schema);
    em_buffer_append_text(&text, "\n");
    em_buffer_append(&text, input.output);
    if (text.length < most_bytes) {
        memcpy(data + 1, text.data, text.length);
        size = 1 + text.length;
    }
    em_buffer_free(&text);
    return size;
}

size_t mutate_schema_input(uint8_t *data, size_t size, size_t most_bytes, uint64_t seed,
                           size_t (*mutate_bytes)(uint8_t *data, size_t size, size_t most_bytes)) {
    const schema_input input = read_schema_input(data, size);
    const size_t head_bytes = size - input.output.length;
    const uint64_t choice = json_is_object(input.schema) ? em_random_next(&seed) % 4 : 0;
    if (choice == 0 || head_bytes >= most_bytes) {
        size = mutate_bytes(data, size, most_bytes);
    } else if (choice == 1) {
        mutate_schema(input.schema, &seed);
        size = rewrite_schema(data, size, most_bytes, input);
    } else {
        size = head_bytes + mutate_bytes(data + head_bytes, input.output.length, most_bytes - head_bytes);
    }
    json_decref(input.schema);
    return size;
}
