#include "support/schema_samples.h"

#include "base/util.h"

#include <stdio.h>

enum { MAX_DEPTH = 3 };

typedef struct {
    uint64_t *random;
    json_t *definitions;
} sampler;

static schema_sample any_sample(sampler *from, int depth);

static int below(sampler *from, int bound) {
    return (int)(em_random_next(from->random) % (uint64_t)bound);
}

static void maybe_set(sampler *from, json_t *schema, const char *keyword, json_t *value) {
    if (below(from, 2))
        json_object_set(schema, keyword, value);
    json_decref(value);
}

static void maybe_bound(sampler *from, json_t *schema, const char *least, const char *most, int count) {
    maybe_set(from, schema, least, json_integer(count - below(from, count + 1)));
    maybe_set(from, schema, most, json_integer(count + below(from, 3)));
}

// ---- Scalars ----

static schema_sample string_sample(sampler *from, int depth) {
    (void)depth;
    static const struct {
        const char *text;
        int characters;
    } strings[] = {{"", 0},     {"red", 3},   {"green", 5},   {"abcdefghijkl", 12}, {"é日本😀", 4},
                   {" a\n", 3}, {"\"\\/", 3}, {"</a>]<]", 7}, {"\x01\t", 2},        {"<filename>", 10}};
    const int chosen = below(from, EM_COUNT(strings));
    json_t *schema = json_pack("{ss}", "type", "string");
    maybe_bound(from, schema, "minLength", "maxLength", strings[chosen].characters);
    return (schema_sample){schema, json_string(strings[chosen].text)};
}

static schema_sample number_sample(sampler *from, int depth) {
    (void)depth;
    const bool is_integer = below(from, 2);
    const int scale = below(from, 2) ? 10 : 5000;
    const int units = below(from, 2 * scale) - scale;
    json_t *schema = json_pack("{ss}", "type", is_integer ? "integer" : "number");
    static const char *const keywords[] = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"};
    for (int i = 0; i < 4; i++) {
        const int distance = (i % 2 ? 1 : -1) * (i / 2 + below(from, 2) * below(from, scale));
        if (below(from, 2))
            maybe_set(from, schema, keywords[i], json_real((units + distance) / (is_integer ? 1.0 : 100.0)));
    }
    const int divisor = 2 + below(from, 6);
    if (is_integer && units % divisor == 0)
        json_object_set_new(schema, "multipleOf", json_integer(divisor));
    return (schema_sample){schema, is_integer ? json_integer(units) : json_real(units / 100.0)};
}

static schema_sample literal_sample(sampler *from, int depth) {
    (void)depth;
    if (below(from, 3) == 0)
        return (schema_sample){json_pack("{ss}", "type", "null"), json_null()};
    return (schema_sample){json_pack("{ss}", "type", "boolean"), json_boolean(below(from, 2))};
}

// ---- Containers ----

static schema_sample array_sample(sampler *from, int depth) {
    const schema_sample array = {json_pack("{ss s[]}", "type", "array", "prefixItems"), json_array()};
    for (int left = below(from, 2) * below(from, 3); left > 0; left--) {
        const schema_sample fixed = any_sample(from, depth + 1);
        json_array_append_new(json_object_get(array.schema, "prefixItems"), fixed.schema);
        json_array_append_new(array.value, fixed.value);
    }
    const schema_sample entry = any_sample(from, depth + 1);
    const int repeats = below(from, 3);
    for (int i = 0; i < repeats; i++)
        json_array_append(array.value, entry.value);
    json_object_set(array.schema, "items", repeats == 0 && below(from, 2) ? json_false() : entry.schema);
    json_decref(entry.schema);
    json_decref(entry.value);
    maybe_bound(from, array.schema, "minItems", "maxItems", (int)json_array_size(array.value));
    return array;
}

static void add_undeclared_member(sampler *from, schema_sample object, int depth) {
    const schema_sample extra = any_sample(from, depth + 1);
    json_object_set_new(object.value, "x1", extra.value);
    if (below(from, 2))
        json_object_set_new(object.schema, "patternProperties", json_pack("{so}", "^x", extra.schema));
    else
        maybe_set(from, object.schema, "additionalProperties", extra.schema);
}

static schema_sample object_sample(sampler *from, int depth) {
    static const char *const names[] = {"a", "ab", "abc", "name", "filename", "item", "-A b", "日本", "q\"", "invoke"};
    const schema_sample object = {json_pack("{ss s{} s[]}", "type", "object", "properties", "required"), json_object()};
    const int first = below(from, EM_COUNT(names));
    for (int i = below(from, 4); i > 0; i--) {
        const char *name = names[(first + 3 * i) % EM_COUNT(names)];
        const schema_sample member = any_sample(from, depth + 1);
        const bool is_present = below(from, 4) > 0;
        json_object_set_new(json_object_get(object.schema, "properties"), name, member.schema);
        if (is_present)
            json_object_set(object.value, name, member.value);
        if (is_present && below(from, 3) > 0)
            json_array_append_new(json_object_get(object.schema, "required"), json_string(name));
        json_decref(member.value);
    }
    if (below(from, 3) == 0)
        add_undeclared_member(from, object, depth);
    else
        json_object_set_new(object.schema, "additionalProperties", json_false());
    if (below(from, 3) == 0)
        maybe_bound(from, object.schema, "minProperties", "maxProperties", (int)json_object_size(object.value));
    return object;
}

// ---- Combinations ----

static schema_sample listed_sample(sampler *from, int depth) {
    const schema_sample sample = any_sample(from, depth + 1);
    if (below(from, 3) == 0) {
        json_decref(sample.schema);
        return (schema_sample){json_pack("{sO}", "const", sample.value), sample.value};
    }
    const schema_sample other = any_sample(from, MAX_DEPTH);
    json_t *schema = json_pack("{s[o O s]}", "enum", other.value, sample.value, "green");
    maybe_set(from, schema, "allOf", json_pack("[o]", sample.schema));
    json_decref(other.schema);
    return (schema_sample){schema, sample.value};
}

static schema_sample union_sample(sampler *from, int depth) {
    const schema_sample one = any_sample(from, depth + 1);
    const schema_sample other = any_sample(from, depth + 1);
    json_decref(other.value);
    return (schema_sample){json_pack("{s[o o]}", "anyOf", other.schema, one.schema), one.value};
}

static schema_sample nullable_sample(sampler *from, int depth) {
    const schema_sample sample = any_sample(from, depth + 1);
    json_t *type = json_object_get(sample.schema, "type");
    if (json_is_string(type))
        json_object_set_new(sample.schema, "type", json_pack("[O s]", type, "null"));
    return sample;
}

// Objects that a member tells apart, which may come after the member whose schema it decides.
static schema_sample tagged_sample(sampler *from, int depth) {
    json_t *variants = json_array();
    json_t *value = NULL;
    for (int tag = 0; tag < 2; tag++) {
        const schema_sample member = any_sample(from, depth + 1);
        json_array_append_new(variants, json_pack("{ss s{so s{si}}}", "type", "object", "properties", "a",
                                                  member.schema, "name", "const", tag));
        json_decref(value);
        value = below(from, 2) ? json_pack("{so si}", "a", member.value, "name", tag)
                               : json_pack("{si so}", "name", tag, "a", member.value);
    }
    return (schema_sample){json_pack("{ss s[s s] so}", "type", "object", "required", "a", "name", "oneOf", variants),
                           value};
}

static json_t *define(sampler *from, json_t *schema) {
    char name[32];
    snprintf(name, sizeof name, "d%zu", json_object_size(from->definitions));
    json_object_set_new(from->definitions, name, schema);
    return json_pack("{ss+}", "$ref", "#/$defs/", name);
}

static schema_sample referred_sample(sampler *from, int depth) {
    const schema_sample sample = any_sample(from, depth + 1);
    return (schema_sample){define(from, sample.schema), sample.value};
}

static schema_sample tree_sample(sampler *from, int depth) {
    const schema_sample leaf = any_sample(from, depth + 1);
    json_t *properties = json_pack("{so}", "a", leaf.schema);
    json_t *reference = define(from, json_pack("{ss so s[s] sb}", "type", "object", "properties", properties,
                                               "required", "a", "additionalProperties", false));
    json_object_set_new(properties, "abc", json_pack("{ss sO}", "type", "array", "items", reference));
    return (schema_sample){reference, json_pack("{s[{sO}] so}", "abc", "a", leaf.value, "a", leaf.value)};
}

static schema_sample free_sample(sampler *from, int depth) {
    const schema_sample sample = any_sample(from, depth + 1);
    json_decref(sample.schema);
    return (schema_sample){below(from, 2) ? json_true() : json_object(), sample.value};
}

static schema_sample any_sample(sampler *from, int depth) {
    enum { SCALAR_MAKERS = 3 };
    static schema_sample (*const makers[])(sampler *, int) = {
        string_sample, number_sample,   literal_sample, array_sample,    object_sample, listed_sample,
        union_sample,  nullable_sample, tagged_sample,  referred_sample, tree_sample,   free_sample};
    return makers[below(from, depth < MAX_DEPTH ? (int)EM_COUNT(makers) : SCALAR_MAKERS)](from, depth);
}

schema_sample random_schema_sample(uint64_t *random, bool is_arguments) {
    sampler from = {.definitions = json_object()};
    from.random = random;
    schema_sample sample;
    if (is_arguments)
        sample = below(&from, 5) ? object_sample(&from, 0) : tagged_sample(&from, 0);
    else
        sample = any_sample(&from, 0);
    sample.schema = json_pack("{s[o] so}", "allOf", sample.schema, "$defs", from.definitions);
    return sample;
}
