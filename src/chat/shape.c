#include "chat/shape.h"

#include "base/scan.h"
#include "chat/schema.h"

#include <stdlib.h>

// Past these limits a look-up ignores the rest of the schema.
enum {
    MAX_PARTS = 32,
    MAX_ALTERNATIVES = 1024,
    MAX_NESTING = 64,
    MAX_STEPS = 16384,
    PATTERN_STEPS = 16, // what matching one pattern counts as
    ANY_KIND = 2 * EM_KIND_OBJECT - 1,
};

typedef struct em_alternative {
    unsigned kinds;
    const json_t *constant, *choices; // from `const` and `enum`, or NULL
    json_t *parts[MAX_PARTS];         // the schemas that describe its children, all of which apply
    int part_count;
} alternative;

typedef struct {
    em_shape_source *source;
    size_t steps;
    const json_t *path[MAX_NESTING]; // the schemas being applied, which a cycle would come back to
    int nesting;
} lookup;

static const alternative anything = {.kinds = ANY_KIND};

// ---- One schema's own keywords ----

em_kind em_kind_of(const json_t *value) {
    if (json_is_object(value))
        return EM_KIND_OBJECT;
    if (json_is_array(value))
        return EM_KIND_ARRAY;
    if (em_json_string(value).data)
        return EM_KIND_STRING;
    if (json_is_boolean(value))
        return EM_KIND_BOOLEAN;
    return json_is_null(value) ? EM_KIND_NULL : EM_KIND_NUMBER;
}

static unsigned kinds_named(const json_t *type) {
    static const struct {
        const char *name;
        em_kind kind;
    } types[] = {{"null", EM_KIND_NULL},      {"boolean", EM_KIND_BOOLEAN}, {"number", EM_KIND_NUMBER},
                 {"integer", EM_KIND_NUMBER}, {"string", EM_KIND_STRING},   {"array", EM_KIND_ARRAY},
                 {"object", EM_KIND_OBJECT}};
    unsigned kinds = 0;
    for (size_t i = 0; i < json_array_size(type); i++)
        kinds |= kinds_named(json_array_get(type, i));
    for (size_t i = 0; i < EM_COUNT(types); i++)
        if (em_string_is(em_json_string(type), types[i].name))
            kinds |= types[i].kind;
    return kinds;
}

static size_t listed_count(const alternative *option) {
    return option->constant ? 1 : json_array_size(option->choices);
}

static const json_t *listed_value(const alternative *option, size_t index) {
    return option->constant ? option->constant : json_array_get(option->choices, index);
}

// The kinds of value whose children the schema describes.
static unsigned kinds_described(const json_t *schema) {
    const bool members = json_object_get(schema, "properties") || json_object_get(schema, "patternProperties") ||
                         json_object_get(schema, "additionalProperties");
    const bool entries = json_object_get(schema, "items") || json_object_get(schema, "prefixItems");
    return (members ? EM_KIND_OBJECT : 0) | (entries ? EM_KIND_ARRAY : 0);
}

static alternative own_keywords(json_t *schema) {
    alternative own = {.constant = json_object_get(schema, "const"), .choices = json_object_get(schema, "enum")};
    unsigned listed = 0;
    for (size_t i = 0; i < listed_count(&own); i++)
        listed |= em_kind_of(listed_value(&own, i));
    const unsigned named = kinds_named(json_object_get(schema, "type"));
    own.kinds = (named ? named : ANY_KIND) & (listed ? listed : ANY_KIND);
    if (json_is_true(json_object_get(schema, "nullable")))
        own.kinds |= EM_KIND_NULL;
    if (kinds_described(schema))
        own.parts[own.part_count++] = schema;
    return own;
}

// ---- Combining schemas ----

static bool is_same(const alternative *a, const alternative *b) {
    return a->kinds == b->kinds && a->constant == b->constant && a->choices == b->choices &&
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
        option.kinds &= own->kinds;
        option.constant = own->constant ? own->constant : option.constant;
        option.choices = own->choices ? own->choices : option.choices;
        if (own->part_count > 0 && option.part_count < MAX_PARTS)
            option.parts[option.part_count++] = own->parts[0];
        if (option.kinds != 0)
            shape->alternatives[kept++] = option;
    }
    shape->count = kept;
}

static json_t *target_of(em_shape_source *source, em_string reference) {
    if (!reference.data)
        return NULL;
    json_t *target = json_object_getn(source->targets, reference.data, reference.length);
    if (target)
        return target;
    target = em_schema_resolve(source->root, reference);
    if (!source->targets)
        source->targets = json_object();
    if (json_object_setn(source->targets, reference.data, reference.length, target ? target : json_null()) != 0)
        source->failed = true;
    return target;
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
    apply(search, shape, target_of(search->source, em_json_string(json_object_get(schema, "$ref"))));
    const json_t *all_of = json_object_get(schema, "allOf");
    for (size_t i = 0; i < json_array_size(all_of) && search->steps < MAX_STEPS; i++)
        apply(search, shape, json_array_get(all_of, i));
    apply_union(search, shape, json_object_get(schema, "anyOf"));
    apply_union(search, shape, json_object_get(schema, "oneOf"));
    search->nesting--;
}

em_shape em_shape_of_root(em_shape_source *source) {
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
    json_t *declared = json_object_getn(json_object_get(parent, "properties"), name.data, name.length);
    apply(search, shape, declared);
    bool is_additional = !declared;
    json_t *patterns = json_object_get(parent, "patternProperties");
    for (void *at = json_object_iter(patterns); at && search->steps < MAX_STEPS;
         at = json_object_iter_next(patterns, at)) {
        search->steps += PATTERN_STEPS;
        if (em_schema_pattern_matches(em_json_key(at), name)) {
            apply(search, shape, json_object_iter_value(at));
            is_additional = false;
        }
    }
    if (is_additional)
        apply(search, shape, json_object_get(parent, "additionalProperties"));
}

static void add_listed_children(lookup *search, em_shape *shape, const alternative *parent, em_place place) {
    for (size_t i = 0; i < listed_count(parent) && search->steps++ < MAX_STEPS; i++) {
        const json_t *value = listed_value(parent, i);
        const json_t *child = place.parent_kinds == EM_KIND_OBJECT
                                  ? json_object_getn(value, place.name.data, place.name.length)
                                  : json_array_get(value, place.index);
        if (child)
            add_alternative(search, shape, &(alternative){.kinds = em_kind_of(child), .constant = child});
    }
}

// `place` has one kind of parent here.
static void add_described_children(lookup *search, em_shape *shape, const alternative *parent, em_place place) {
    em_shape child = {0};
    add_alternative(search, &child, &anything);
    for (int i = 0; i < parent->part_count; i++) {
        if (place.parent_kinds == EM_KIND_OBJECT)
            apply_member(search, &child, parent->parts[i], place.name);
        else
            apply(search, &child, em_schema_of_entry(parent->parts[i], place.index));
    }
    add_alternatives(search, shape, &child);
    em_shape_free(&child);
}

static void add_children(lookup *search, em_shape *shape, const alternative *parent, em_place place) {
    static const em_kind containers[] = {EM_KIND_ARRAY, EM_KIND_OBJECT};
    for (size_t i = 0; i < EM_COUNT(containers); i++) {
        const em_place within = {containers[i], place.name, place.index};
        if (!(parent->kinds & place.parent_kinds & containers[i]))
            continue;
        if (listed_count(parent) > 0)
            add_listed_children(search, shape, parent, within);
        else
            add_described_children(search, shape, parent, within);
    }
}

em_shape em_shape_of_child(em_shape_source *source, const em_shape *parent, em_place place) {
    lookup search = {.source = source};
    em_shape shape = {0};
    for (size_t i = 0; i < parent->count; i++)
        add_children(&search, &shape, &parent->alternatives[i], place);
    return shape;
}

static bool lists(const alternative *option, const json_t *value) {
    for (size_t i = 0; i < listed_count(option); i++)
        if (json_equal(listed_value(option, i), value) ||
            (json_is_number(value) && json_is_number(listed_value(option, i)) &&
             json_number_value(value) == json_number_value(listed_value(option, i))))
            return true;
    return false;
}

static bool admits(const em_shape *shape, em_kind kind, const json_t *value) {
    for (size_t i = 0; i < shape->count; i++) {
        const alternative *option = &shape->alternatives[i];
        if ((option->kinds & kind) && (!value || listed_count(option) == 0 || lists(option, value)))
            return true;
    }
    return false;
}

void em_shape_narrow(em_shape_source *source, em_shape *parent, em_place place, em_kind kind, const json_t *value) {
    if (parent->count < 2)
        return;
    lookup search = {.source = source};
    em_shape child = {0};
    size_t kept = 0;
    for (size_t i = 0; i < parent->count; i++) {
        child.count = 0;
        add_children(&search, &child, &parent->alternatives[i], place);
        if (admits(&child, kind, value))
            parent->alternatives[kept++] = parent->alternatives[i];
    }
    if (kept > 0)
        parent->count = kept;
    em_shape_free(&child);
}

// ---- Questions ----

// A branch that says nothing about a value does not outvote those that do.
static unsigned kinds_meant(const alternative *option) {
    if (option->kinds != ANY_KIND)
        return option->kinds;
    unsigned kinds = 0;
    for (int i = 0; i < option->part_count; i++)
        kinds |= kinds_described(option->parts[i]);
    return kinds;
}

unsigned em_shape_kinds(const em_shape *shape) {
    unsigned kinds = 0;
    for (size_t i = 0; i < shape->count; i++)
        kinds |= kinds_meant(&shape->alternatives[i]);
    return kinds;
}

bool em_shape_names(const em_shape *shape, em_kind kind, const json_t *value) {
    for (size_t i = 0; i < shape->count; i++) {
        const alternative *option = &shape->alternatives[i];
        if ((kinds_meant(option) & kind) && (listed_count(option) == 0 || lists(option, value)))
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
