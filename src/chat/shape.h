// What a schema says about the value at one place in a tool's arguments. The markup has no types, so this supplies
// them. It is no validator, and every look-up does a bounded amount of work whatever the schema.
#pragma once

#include "chat/schema.h"

// The ways in which the value may satisfy the schema, one for each choice among its unions. Zeroed, it says nothing.
typedef struct {
    struct em_alternative *alternatives;
    size_t count, capacity;
} em_shape;

// A child's place in its parent. Where the parent's type is still open, it is both a member and an entry.
typedef struct {
    unsigned parent_types;
    em_string name; // of a member
    size_t index;   // of an entry
} em_place;

em_shape em_shape_of_root(em_schema_source *source);
em_shape em_shape_of_child(em_schema_source *source, const em_shape *parent, em_place place);
void em_shape_free(em_shape *shape);

// Drops the alternatives that a child rules out, as the tag of a union does, unless it rules out all.
// `value` is NULL for an array or an object.
void em_shape_narrow(em_schema_source *source, em_shape *parent, em_place place, em_type type, const json_t *value);

// The types that the schema names or implies, or 0 if there are none.
unsigned em_shape_types(const em_shape *shape);
// Whether it names the type and, if it lists values, `value` too. With a NULL `value`, it must list none.
bool em_shape_names(const em_shape *shape, em_type type, const json_t *value);

// These two look at `properties` alone.
bool em_shape_has_member(const em_shape *shape, em_string name);
bool em_shape_has_member_beginning(const em_shape *shape, em_string prefix);
