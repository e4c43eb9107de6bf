#include "support/schema_validator.h"

#include "chat/json.h"

#include <math.h>
#include <stdlib.h>

// A schema may refer to itself without end.
enum { MAX_VISITS = 100000, MAX_NESTING = 1000 };

typedef struct {
    json_t *root;
    int visits, nesting;
    bool gave_up;
} validation;

static bool validates(validation *run, json_t *schema, json_t *value);

static bool is_number(const json_t *value) {
    return json_is_number(value) || em_json_long_integer(value).data;
}

static double number_of(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : strtod(em_json_long_integer(value).data, NULL);
}

static bool has_type(const json_t *value, const json_t *type) {
    for (size_t i = 0; i < json_array_size(type); i++)
        if (has_type(value, json_array_get(type, i)))
            return true;
    const em_string name = em_json_string(type);
    if (is_number(value))
        return em_string_is(name, "number") || (em_string_is(name, "integer") && fmod(number_of(value), 1) == 0);
    static const char *const names[] = {[JSON_OBJECT] = "object", [JSON_ARRAY] = "array",   [JSON_STRING] = "string",
                                        [JSON_TRUE] = "boolean",  [JSON_FALSE] = "boolean", [JSON_NULL] = "null"};
    return em_string_is(name, names[json_typeof(value)]);
}

static bool is_within(const json_t *schema, const char *least_keyword, const char *most_keyword, double amount) {
    const json_t *least = json_object_get(schema, least_keyword);
    const json_t *most = json_object_get(schema, most_keyword);
    return (!least || amount >= number_of(least)) && (!most || amount <= number_of(most));
}

static bool validates_number(const json_t *schema, double number) {
    const json_t *above = json_object_get(schema, "exclusiveMinimum");
    const json_t *below = json_object_get(schema, "exclusiveMaximum");
    const json_t *step = json_object_get(schema, "multipleOf");
    // A larger number may have been rounded.
    if (step && fabs(number) < 1e15 && fmod(number, number_of(step)) != 0)
        return false;
    return is_within(schema, "minimum", "maximum", number) && (!above || number > number_of(above)) &&
           (!below || number < number_of(below));
}

static bool validates_string(const json_t *schema, em_string text) {
    int characters = 0;
    for (size_t i = 0; i < text.length; i++)
        characters += (uint8_t)text.data[i] < 0x80 || (uint8_t)text.data[i] >= 0xC0;
    return is_within(schema, "minLength", "maxLength", characters);
}

static bool validates_array(validation *run, json_t *schema, json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        json_t *fixed = json_array_get(json_object_get(schema, "prefixItems"), i);
        if (!validates(run, fixed ? fixed : json_object_get(schema, "items"), json_array_get(array, i)))
            return false;
    }
    return is_within(schema, "minItems", "maxItems", (double)json_array_size(array));
}

static bool validates_member(validation *run, json_t *schema, const char *name, json_t *value) {
    json_t *declared = json_object_get(json_object_get(schema, "properties"), name);
    bool is_covered = declared != NULL;
    const char *pattern;
    json_t *patterned;
    json_object_foreach(json_object_get(schema, "patternProperties"), pattern, patterned) {
        const bool matches = strstr(name, pattern + 1) == name;
        if (matches && !validates(run, patterned, value))
            return false;
        is_covered |= matches;
    }
    return validates(run, is_covered ? declared : json_object_get(schema, "additionalProperties"), value);
}

static bool validates_object(validation *run, json_t *schema, json_t *object) {
    const char *name;
    json_t *member;
    json_object_foreach(object, name, member) {
        if (!validates_member(run, schema, name, member))
            return false;
    }
    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required); i++)
        if (!json_object_get(object, json_string_value(json_array_get(required, i))))
            return false;
    return is_within(schema, "minProperties", "maxProperties", (double)json_object_size(object));
}

static size_t count_satisfied(validation *run, const json_t *schemas, json_t *value) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(schemas); i++)
        count += validates(run, json_array_get(schemas, i), value);
    return count;
}

static bool validates_combinators(validation *run, json_t *schema, json_t *value) {
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    const char *name = reference ? strrchr(reference, '/') : NULL;
    if (reference &&
        !validates(run, name ? json_object_get(json_object_get(run->root, "$defs"), name + 1) : run->root, value))
        return false;
    const json_t *all = json_object_get(schema, "allOf");
    const json_t *any = json_object_get(schema, "anyOf");
    const json_t *one = json_object_get(schema, "oneOf");
    return count_satisfied(run, all, value) == json_array_size(all) && (!any || count_satisfied(run, any, value) > 0) &&
           (!one || count_satisfied(run, one, value) == 1);
}

static bool are_equal(json_t *one, json_t *other) {
    if (is_number(one) && is_number(other))
        return number_of(one) == number_of(other);
    if (!other || json_typeof(one) != json_typeof(other) || !(json_is_array(one) || json_is_object(one)))
        return json_equal(one, other);
    bool is_equal = json_array_size(one) == json_array_size(other) && json_object_size(one) == json_object_size(other);
    for (size_t i = 0; is_equal && i < json_array_size(one); i++)
        is_equal = are_equal(json_array_get(one, i), json_array_get(other, i));
    for (void *at = json_object_iter(one); is_equal && at; at = json_object_iter_next(one, at))
        is_equal = are_equal(json_object_iter_value(at), json_object_get(other, json_object_iter_key(at)));
    return is_equal;
}

static bool is_listed(const json_t *schema, json_t *value) {
    json_t *constant = json_object_get(schema, "const");
    const json_t *choices = json_object_get(schema, "enum");
    bool is_a_choice = !choices;
    for (size_t i = 0; i < json_array_size(choices); i++)
        is_a_choice |= are_equal(json_array_get(choices, i), value);
    return is_a_choice && (!constant || are_equal(constant, value));
}

static bool validates_keywords(validation *run, json_t *schema, json_t *value) {
    const json_t *type = json_object_get(schema, "type");
    const bool is_excused = json_is_null(value) && json_is_true(json_object_get(schema, "nullable"));
    if ((type && !is_excused && !has_type(value, type)) || !is_listed(schema, value) ||
        !validates_combinators(run, schema, value))
        return false;
    if (is_number(value))
        return validates_number(schema, number_of(value));
    if (json_is_string(value))
        return validates_string(schema, em_json_string(value));
    if (json_is_array(value))
        return validates_array(run, schema, value);
    return !json_is_object(value) || validates_object(run, schema, value);
}

static bool validates(validation *run, json_t *schema, json_t *value) {
    run->gave_up |= ++run->visits > MAX_VISITS || run->nesting == MAX_NESTING;
    if (!json_is_object(schema) || run->gave_up)
        return !json_is_false(schema);
    run->nesting++;
    const bool is_valid = validates_keywords(run, schema, value);
    run->nesting--;
    return is_valid;
}

schema_verdict schema_judge(json_t *root, json_t *value) {
    validation run = {.root = root};
    const schema_verdict verdict = validates(&run, root, value) ? SCHEMA_SATISFIED : SCHEMA_BROKEN;
    return run.gave_up ? SCHEMA_TOO_INTRICATE : verdict;
}

bool schema_validates(json_t *root, json_t *value) {
    return schema_judge(root, value) == SCHEMA_SATISFIED;
}
