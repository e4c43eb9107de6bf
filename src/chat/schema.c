#include "chat/schema.h"

#include "base/percent.h"
#include "base/scan.h"

#include <stdlib.h>

// ---- Values ----

unsigned em_types_named(em_string name) {
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"null", EM_TYPE_NULL},     {"boolean", EM_TYPE_BOOLEAN}, {"integer", EM_TYPE_INTEGER},
                 {"number", EM_TYPE_NUMBER}, {"string", EM_TYPE_STRING},   {"array", EM_TYPE_ARRAY},
                 {"object", EM_TYPE_OBJECT}};
    for (size_t i = 0; i < EM_COUNT(names); i++)
        if (em_string_is(name, names[i].name))
            return names[i].types;
    return 0;
}

bool em_is_nullable(const json_t *schema) {
    return json_is_true(json_object_get(schema, "nullable"));
}

em_type em_type_of(const json_t *value) {
    if (json_is_object(value))
        return EM_TYPE_OBJECT;
    if (json_is_array(value))
        return EM_TYPE_ARRAY;
    if (em_json_string(value).data)
        return EM_TYPE_STRING;
    if (json_is_boolean(value))
        return EM_TYPE_BOOLEAN;
    return json_is_null(value) ? EM_TYPE_NULL : EM_TYPE_NUMBER;
}

bool em_is_same_value(const json_t *one, const json_t *other) {
    const bool is_mixed_pair = json_is_number(one) && json_is_number(other) && one->type != other->type;
    return is_mixed_pair ? json_number_value(one) == json_number_value(other) : json_equal(one, other);
}

// ---- References ----

void em_schema_source_free(em_schema_source *source) {
    json_decref(source->targets);
    em_patterns_free(&source->patterns);
}

// Cuts the text before the first `separator`, or all of it, off `*rest`.
static em_string take_until(em_string *rest, char separator) {
    const char *found = memchr(rest->data, separator, rest->length);
    const em_string part = {rest->data, found ? (size_t)(found - rest->data) : rest->length};
    *rest = em_string_after(*rest, part.length);
    return part;
}

static void append_pointer_step(em_buffer *out, em_string step) {
    for (size_t at = 0; at < step.length; at++) {
        const em_string rest = em_string_after(step, at);
        const bool is_slash = em_string_has_prefix(rest, em_string_of("~1"));
        em_buffer_append(out, (em_string){is_slash ? "/" : rest.data, 1});
        at += is_slash || em_string_has_prefix(rest, em_string_of("~0"));
    }
}

// A NUL follows `step`.
static json_t *child_of(const json_t *parent, em_string step) {
    if (!json_is_array(parent))
        return json_object_getn(parent, step.data, step.length);
    const bool is_index = step.length > 0 && strspn(step.data, "0123456789") == step.length;
    return is_index ? json_array_get(parent, strtoull(step.data, NULL, 10)) : NULL;
}

static json_t *follow_pointer(em_schema_source *source, json_t *value, em_string pointer) {
    em_buffer step = {0};
    while (value && pointer.length > 0) {
        pointer = em_string_after(pointer, 1);
        em_buffer_clear(&step);
        append_pointer_step(&step, take_until(&pointer, '/'));
        value = step.failed ? NULL : child_of(value, em_buffer_string(&step));
    }
    source->failed |= step.failed;
    em_buffer_free(&step);
    return value;
}

// The first object in `value` whose member `key` is the string `wanted`.
static json_t *find_labelled(em_schema_source *source, json_t *value, const char *key, em_string wanted) {
    source->values_searched++;
    const em_string label = em_json_string(json_object_get(value, key));
    if (label.data && em_strings_equal(label, wanted))
        return value;
    json_t *found = NULL;
    for (size_t i = 0; !found && i < json_array_size(value); i++)
        found = find_labelled(source, json_array_get(value, i), key, wanted);
    for (void *member = json_object_iter(value); !found && member; member = json_object_iter_next(value, member))
        found = find_labelled(source, json_object_iter_value(member), key, wanted);
    return found;
}

// `fragment` begins with "#".
static json_t *follow_fragment(em_schema_source *source, json_t *schema, em_string fragment) {
    const em_string name = em_string_after(fragment, 1);
    if (name.length == 0 || name.data[0] == '/')
        return follow_pointer(source, schema, name);
    json_t *found = find_labelled(source, schema, "$anchor", name);
    if (!found)
        found = find_labelled(source, schema, "$dynamicAnchor", name);
    // Draft 7 spells an anchor so.
    return found ? found : find_labelled(source, schema, "$id", fragment);
}

static json_t *find_target(em_schema_source *source, em_string reference) {
    const em_string id = take_until(&reference, '#');
    json_t *found = id.length > 0 ? find_labelled(source, source->root, "$id", id) : source->root;
    if (found && reference.length > 0) {
        em_buffer fragment = {0};
        em_append_percent_decoded(&fragment, reference);
        source->failed |= fragment.failed;
        found = fragment.failed ? NULL : follow_fragment(source, found, em_buffer_string(&fragment));
        em_buffer_free(&fragment);
    }
    return json_is_object(found) || json_is_boolean(found) ? found : json_null();
}

json_t *em_schema_resolve(em_schema_source *source, em_string reference) {
    if (!reference.data)
        return NULL;
    json_t *target = json_object_getn(source->targets, reference.data, reference.length);
    if (!target) {
        target = find_target(source, reference);
        if (!source->targets)
            source->targets = json_object();
        source->failed |= json_object_setn_nocheck(source->targets, reference.data, reference.length, target) != 0;
    }
    return json_is_null(target) ? NULL : target;
}

// ---- Children ----

json_t *em_schema_of_entry(const json_t *array_schema, size_t index) {
    json_t *items = json_object_get(array_schema, "items");
    // Before 2020, a tuple was a list under `items`.
    const bool is_old_tuple = json_is_array(items);
    json_t *fixed = json_array_get(is_old_tuple ? items : json_object_get(array_schema, "prefixItems"), index);
    if (fixed)
        return fixed;
    return is_old_tuple ? json_object_get(array_schema, "additionalItems") : items;
}

em_member_schemas em_schemas_of_member(const json_t *object_schema, em_string name) {
    json_t *declared = json_object_getn(json_object_get(object_schema, "properties"), name.data, name.length);
    json_t *patterns = json_object_get(object_schema, "patternProperties");
    return (em_member_schemas){.name = name,
                               .declared = declared,
                               .patterns = patterns,
                               .additional = declared ? NULL : json_object_get(object_schema, "additionalProperties"),
                               .next_pattern = json_object_iter(patterns)};
}

json_t *em_next_member_schema(em_schema_source *source, em_member_schemas *rest) {
    json_t *next = rest->declared;
    rest->declared = NULL;
    while (!next && rest->next_pattern) {
        if (em_pattern_matches(&source->patterns, em_json_key(rest->next_pattern), rest->name, &source->failed))
            next = json_object_iter_value(rest->next_pattern);
        rest->next_pattern = json_object_iter_next(rest->patterns, rest->next_pattern);
    }
    // The schema of additional members counts only if no other does.
    if (!next)
        next = rest->additional;
    rest->additional = NULL;
    return next;
}
