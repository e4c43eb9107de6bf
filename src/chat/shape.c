#include "chat/shape.h"

#include "base/scan.h"

#include <stdlib.h>

// Past these limits a look-up ignores the rest of the schema.
enum {
    MAX_PARTS = 32,
    MAX_ALTERNATIVES = 1024,
    MAX_NESTING = 64,
    MAX_STEPS = 16384,
};

typedef struct em_alternative {
    unsigned types;
    const json_t *constant, *choices; // from `const` and `enum`, or NULL
    json_t *parts[MAX_PARTS];         // the schemas that describe its children, all of which apply
    int part_count;
} alternative;

typedef struct {
    em_schema_source *source;
    size_t steps;
    const json_t *path[MAX_NESTING]; // the schemas being applied, which a cycle would come back to
    int nesting;
} lookup;

static const alternative anything = {.types = EM_TYPE_ANY};

// ---- One schema's own keywords ----

static unsigned types_named(const json_t *type) {
    unsigned types = em_types_named(em_json_string(type));
    for (size_t i = 0; i < json_array_size(type); i++)
        types |= types_named(json_array_get(type, i));
    return types;
}

static size_t listed_count(const alternative *option) {
    return option->constant ? 1 : json_array_size(option->choices);
}

static const json_t *listed_value(const alternative *option, size_t index) {
    return option->constant ? option->constant : json_array_get(option->choices, index);
}

// The types of value whose children the schema describes.
static unsigned types_described(const json_t *schema) {
    const bool members = json_object_get(schema, "properties") || json_object_get(schema, "patternProperties") ||
                         json_object_get(schema, "additionalProperties");
    const bool entries = json_object_get(schema, "items") || json_object_get(schema, "prefixItems");
    return (members ? EM_TYPE_OBJECT : 0) | (entries ? EM_TYPE_ARRAY : 0);
}

static alternative own_keywords(json_t *schema) {
    alternative own = {.constant = json_object_get(schema, "const"), .choices = json_object_get(schema, "enum")};
    unsigned listed = 0;
    for (size_t i = 0; i < listed_count(&own); i++)
        listed |= em_type_of(listed_value(&own, i));
    const unsigned named = types_named(json_object_get(schema, "type"));
    own.types = (named ? named : EM_TYPE_ANY) & (listed ? listed : EM_TYPE_ANY);
    if (em_is_nullable(schema))
        own.types |= EM_TYPE_NULL;
    if (types_described(schema))
        own.parts[own.part_count++] = schema;
    return own;
}

// ---- Combining schemas ----

static bool is_same(const alternative *a, const alternative *b) {
    return a->types == b->types && a->constant == b->constant && a->choices == b->choices &&
           a->part_count == b->part_count && memcmp(a->parts, b->parts, a->part_count * sizeof(json_t *)) == 0;
}

// Without the check for repeats, a recursive union would multiply at each level.
static void add_alternative(lookup *search, em_shape *shape, const alternative *option) {
    for (size_t i = 0; i < shape->count; i++)
        if (is_same(&shape->alternatives[i], option))
            return;
    if (shape->count == MAX_ALTERNATIVES)
        return;
    alternative *grown = em_grow(shape->alternatives, &shape->capacity, shape->count + 1, sizeof *grown);
    if (!grown) {
        search->source->failed = true;
        return;
    }
    shape->alternatives = grown;
    grown[shape->count++] = *option;
}

static void add_alternatives(lookup *search, em_shape *shape, const em_shape *more) {
    search->steps += more->count;
    for (size_t i = 0; i < more->count; i++)
        add_alternative(search, shape, &more->alternatives[i]);
}

static void intersect(em_shape *shape, const alternative *own) {
    size_t kept = 0;
    for (size_t i = 0; i < shape->count; i++) {
        alternative option = shape->alternatives[i];
        option.types &= own->types;
        option.constant = own->constant ? own->constant : option.constant;
        option.choices = own->choices ? own->choices : option.choices;
        if (own->part_count > 0 && option.part_count < MAX_PARTS)
            option.parts[option.part_count++] = own->parts[0];
        if (option.types != 0)
            shape->alternatives[kept++] = option;
    }
    shape->count = kept;
}

static bool may_enter(const lookup *search, const json_t *schema) {
    for (int i = 0; i < search->nesting; i++)
        if (search->path[i] == schema)
            return false;
    return json_is_object(schema) && search->nesting < MAX_NESTING && search->steps < MAX_STEPS;
}

static void apply(lookup *search, em_shape *shape, json_t *schema);

static void apply_union(lookup *search, em_shape *shape, const json_t *branches) {
    if (json_array_size(branches) == 0 || search->steps >= MAX_STEPS)
        return;
    em_shape all = {0};
    em_shape one = {0};
    for (size_t i = 0; i < json_array_size(branches) && search->steps < MAX_STEPS; i++) {
        search->steps++;
        one.count = 0;
        add_alternatives(search, &one, shape);
        apply(search, &one, json_array_get(branches, i));
        add_alternatives(search, &all, &one);
    }
    em_shape_free(&one);
    em_shape_free(shape);
    *shape = all;
}

// Leaves in `shape` what also satisfies `schema`, which may be NULL.
static void apply(lookup *search, em_shape *shape, json_t *schema) {
    if (json_is_false(schema))
        shape->count = 0;
    search->steps += 1 + shape->count;
    if (!may_enter(search, schema))
        return;
    const alternative own = own_keywords(schema);
    intersect(shape, &own);
    search->path[search->nesting++] = schema;
    apply(search, shape, em_schema_resolve(search->source, em_json_string(json_object_get(schema, "$ref"))));
    const json_t *all_of = json_object_get(schema, "allOf");
    for (size_t i = 0; i < json_array_size(all_of) && search->steps < MAX_STEPS; i++)
        apply(search, shape, json_array_get(all_of, i));
    apply_union(search, shape, json_object_get(schema, "anyOf"));
    apply_union(search, shape, json_object_get(schema, "oneOf"));
    search->nesting--;
}

em_shape em_shape_of_root(em_schema_source *source) {
    lookup search = {.source = source};
    em_shape shape = {0};
    add_alternative(&search, &shape, &anything);
    apply(&search, &shape, source->root);
    return shape;
}

void em_shape_free(em_shape *shape) {
    free(shape->alternatives);
    *shape = (em_shape){0};
}

// ---- Children ----

static void apply_member(lookup *search, em_shape *shape, const json_t *parent, em_string name) {
    em_member_schemas schemas = em_schemas_of_member(parent, name);
    search->steps += EM_PATTERN_WORK * json_object_size(schemas.patterns);
    if (search->steps >= MAX_STEPS)
        schemas.next_pattern = NULL;
    for (json_t *schema; (schema = em_next_member_schema(search->source, &schemas));)
        apply(search, shape, schema);
}

static void add_listed_children(lookup *search, em_shape *shape, const alternative *parent, em_place place) {
    for (size_t i = 0; i < listed_count(parent) && search->steps++ < MAX_STEPS; i++) {
        const json_t *value = listed_value(parent, i);
        const json_t *child = place.parent_types == EM_TYPE_OBJECT
                                  ? json_object_getn(value, place.name.data, place.name.length)
                                  : json_array_get(value, place.index);
        if (child)
            add_alternative(search, shape, &(alternative){.types = em_type_of(child), .constant = child});
    }
}

// `place` has one type of parent here.
static void add_described_children(lookup *search, em_shape *shape, const alternative *parent, em_place place) {
    em_shape child = {0};
    add_alternative(search, &child, &anything);
    for (int i = 0; i < parent->part_count; i++) {
        if (place.parent_types == EM_TYPE_OBJECT)
            apply_member(search, &child, parent->parts[i], place.name);
        else
            apply(search, &child, em_schema_of_entry(parent->parts[i], place.index));
    }
    add_alternatives(search, shape, &child);
    em_shape_free(&child);
}

static void add_children(lookup *search, em_shape *shape, const alternative *parent, em_place place) {
    static const em_type containers[] = {EM_TYPE_ARRAY, EM_TYPE_OBJECT};
    for (size_t i = 0; i < EM_COUNT(containers); i++) {
        const em_place within = {containers[i], place.name, place.index};
        if (!(parent->types & place.parent_types & containers[i]))
            continue;
        if (listed_count(parent) > 0)
            add_listed_children(search, shape, parent, within);
        else
            add_described_children(search, shape, parent, within);
    }
}

em_shape em_shape_of_child(em_schema_source *source, const em_shape *parent, em_place place) {
    lookup search = {.source = source};
    em_shape shape = {0};
    for (size_t i = 0; i < parent->count; i++)
        add_children(&search, &shape, &parent->alternatives[i], place);
    return shape;
}

static bool lists(const alternative *option, const json_t *value) {
    for (size_t i = 0; i < listed_count(option); i++)
        if (em_is_same_value(listed_value(option, i), value))
            return true;
    return false;
}

static bool admits(const em_shape *shape, em_type type, const json_t *value) {
    for (size_t i = 0; i < shape->count; i++) {
        const alternative *option = &shape->alternatives[i];
        if ((option->types & type) && (!value || listed_count(option) == 0 || lists(option, value)))
            return true;
    }
    return false;
}

void em_shape_narrow(em_schema_source *source, em_shape *parent, em_place place, em_type type, const json_t *value) {
    if (parent->count < 2)
        return;
    lookup search = {.source = source};
    em_shape child = {0};
    size_t kept = 0;
    for (size_t i = 0; i < parent->count; i++) {
        child.count = 0;
        add_children(&search, &child, &parent->alternatives[i], place);
        if (admits(&child, type, value))
            parent->alternatives[kept++] = parent->alternatives[i];
    }
    if (kept > 0)
        parent->count = kept;
    em_shape_free(&child);
}

// ---- Questions ----

// A branch that says nothing about a value does not outvote those that do.
static unsigned types_meant(const alternative *option) {
    if (option->types != EM_TYPE_ANY)
        return option->types;
    unsigned types = 0;
    for (int i = 0; i < option->part_count; i++)
        types |= types_described(option->parts[i]);
    return types;
}

unsigned em_shape_types(const em_shape *shape) {
    unsigned types = 0;
    for (size_t i = 0; i < shape->count; i++)
        types |= types_meant(&shape->alternatives[i]);
    return types;
}

bool em_shape_names(const em_shape *shape, em_type type, const json_t *value) {
    for (size_t i = 0; i < shape->count; i++) {
        const alternative *option = &shape->alternatives[i];
        if ((types_meant(option) & type) && (listed_count(option) == 0 || lists(option, value)))
            return true;
    }
    return false;
}

static bool has_key(json_t *properties, em_string name) {
    return json_object_getn(properties, name.data, name.length) != NULL;
}

static bool has_key_beginning(json_t *properties, em_string prefix) {
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
        if (em_string_has_prefix(em_json_key(at), prefix))
            return true;
    return false;
}

static bool any_properties(const em_shape *shape, bool (*test)(json_t *properties, em_string text), em_string text) {
    for (size_t i = 0; i < shape->count; i++)
        for (int part = 0; part < shape->alternatives[i].part_count; part++)
            if (test(json_object_get(shape->alternatives[i].parts[part], "properties"), text))
                return true;
    return false;
}

bool em_shape_has_member(const em_shape *shape, em_string name) {
    return any_properties(shape, has_key, name);
}

bool em_shape_has_member_beginning(const em_shape *shape, em_string prefix) {
    return any_properties(shape, has_key_beginning, prefix);
}
