// What JSON Schema's keywords mean, for both of its readers: the grammar, which enforces a schema exactly or refuses
// it, and the shapes, which make the best of any schema for calls that are free.
#pragma once

#include "chat/patterns.h"

typedef enum {
    EM_TYPE_NULL = 1 << 0,
    EM_TYPE_BOOLEAN = 1 << 1,
    EM_TYPE_INTEGER = 1 << 2,
    EM_TYPE_FRACTION = 1 << 3,
    EM_TYPE_STRING = 1 << 4,
    EM_TYPE_ARRAY = 1 << 5,
    EM_TYPE_OBJECT = 1 << 6,
    EM_TYPE_NUMBER = EM_TYPE_INTEGER | EM_TYPE_FRACTION,
    EM_TYPE_ANY = 2 * EM_TYPE_OBJECT - 1,
} em_type;

// 0 if the name is no type's.
unsigned em_types_named(em_string name);
// OpenAPI's way to add null to the types.
bool em_is_nullable(const json_t *schema);
// Any number is an EM_TYPE_NUMBER.
em_type em_type_of(const json_t *value);
// As `enum` and `const` compare: 1 is 1.0.
bool em_is_same_value(const json_t *one, const json_t *other);

// One whole schema. Start with `root` set, perhaps to NULL, and the rest zeroed.
typedef struct {
    json_t *root;           // borrowed
    json_t *targets;        // an object from each `$ref` met so far to its schema, or null
    size_t values_searched; // for anchors and `$id`s, each of which takes a walk over the root
    em_patterns patterns;
    bool failed; // memory ran out, so an answer may have been wrong
} em_schema_source;

void em_schema_source_free(em_schema_source *source);

// The schema that a `$ref` names: "#", a JSON pointer or an anchor after "#", each perhaps behind the `$id` of a schema
// in the root. Borrowed, and NULL if there is none.
json_t *em_schema_resolve(em_schema_source *source, em_string reference);

// The schema that `array_schema` itself gives the entry at `index`, or NULL.
json_t *em_schema_of_entry(const json_t *array_schema, size_t index);

// Goes through the schemas that an object's schema itself gives one member, all of which apply.
typedef struct {
    em_string name;
    json_t *declared, *patterns, *additional;
    void *next_pattern;
} em_member_schemas;

em_member_schemas em_schemas_of_member(const json_t *object_schema, em_string name);
// NULL after the last.
json_t *em_next_member_schema(em_schema_source *source, em_member_schemas *rest);
