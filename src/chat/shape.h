// What a schema says about the value at one place in a tool's arguments. The markup has no types, so this supplies
// them. It is no validator, and every look-up does a bounded amount of work whatever the schema.
#pragma once

#include "chat/json.h"

typedef enum {
    EM_KIND_NULL = 1 << 0,
    EM_KIND_BOOLEAN = 1 << 1,
    EM_KIND_NUMBER = 1 << 2,
    EM_KIND_STRING = 1 << 3,
    EM_KIND_ARRAY = 1 << 4,
    EM_KIND_OBJECT = 1 << 5,
} em_kind;

// One tool's schema. Start with `root` set, perhaps to NULL, and the rest zeroed; release `targets` at the end.
typedef struct {
    json_t *root;
    json_t *targets; // an object from each `$ref` met so far to its schema, or null
    bool failed;     // memory ran out
} em_shape_source;

// The ways in which the value may satisfy the schema, one for each choice among its unions. Zeroed, it says nothing.
typedef struct {
    struct em_alternative *alternatives;
    size_t count, capacity;
} em_shape;

// A child's place in its parent. Where the parent's kind is still open, it is both a member and an entry.
typedef struct {
    unsigned parent_kinds;
    em_string name; // of a member
    size_t index;   // of an entry
} em_place;

em_shape em_shape_of_root(em_shape_source *source);
em_shape em_shape_of_child(em_shape_source *source, const em_shape *parent, em_place place);
void em_shape_free(em_shape *shape);

// Drops the alternatives that a child rules out, as the tag of a union does, unless it rules out all.
// `value` is NULL for an array or an object.
void em_shape_narrow(em_shape_source *source, em_shape *parent, em_place place, em_kind kind, const json_t *value);

// The kinds that the schema names or implies, or 0 if there are none.
unsigned em_shape_kinds(const em_shape *shape);
// Whether it names the kind and, if it lists values, `value` too. With a NULL `value`, it must list none.
bool em_shape_names(const em_shape *shape, em_kind kind, const json_t *value);

// These two look at `properties` alone.
bool em_shape_has_member(const em_shape *shape, em_string name);
bool em_shape_has_member_beginning(const em_shape *shape, em_string prefix);

em_kind em_kind_of(const json_t *value);
