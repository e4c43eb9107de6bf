// Multiplies out $ref, allOf, anyOf and oneOf, so that a schema becomes one union of branches.
#include "base/scan.h"
#include "chat/grammar/compiler.h"
#include "chat/schema.h"

#include <stdlib.h>

enum { MAX_COMBINATOR_NESTING = 256 };

static const struct {
    const char *name;
    unsigned types;
} limiting_keywords[] = {
    {"properties", EM_TYPE_OBJECT},
    {"required", EM_TYPE_OBJECT},
    {"additionalProperties", EM_TYPE_OBJECT},
    {"patternProperties", EM_TYPE_OBJECT},
    {"minProperties", EM_TYPE_OBJECT},
    {"maxProperties", EM_TYPE_OBJECT},
    {"items", EM_TYPE_ARRAY},
    {"prefixItems", EM_TYPE_ARRAY},
    {"minItems", EM_TYPE_ARRAY},
    {"maxItems", EM_TYPE_ARRAY},
    {"minLength", EM_TYPE_STRING},
    {"maxLength", EM_TYPE_STRING},
    {"minimum", EM_TYPE_NUMBER},
    {"maximum", EM_TYPE_NUMBER},
    {"exclusiveMinimum", EM_TYPE_NUMBER},
    {"exclusiveMaximum", EM_TYPE_NUMBER},
};

static unsigned types_spoken_of(const json_t *schema) {
    unsigned types = 0;
    for (size_t i = 0; i < EM_COUNT(limiting_keywords); i++)
        if (em_json_member(schema, limiting_keywords[i].name))
            types |= limiting_keywords[i].types;
    return types;
}

unsigned em_types_implied(const em_compiler *compiler, em_span parts) {
    unsigned types = 0;
    for (int i = 0; i < parts.count; i++)
        types |= types_spoken_of(em_part(compiler, parts, i));
    return types;
}

emtri_status em_spend(em_compiler *compiler, size_t work) {
    compiler->work_left -= (int64_t)work;
    if (compiler->work_left < 0)
        return EM_REFUSE_SCHEMA(compiler, "%s", "multiplies out to too many alternatives; use fewer unions in allOf");
    return EMTRI_OK;
}

emtri_status em_remember(em_compiler *compiler, json_t *table, const void *key, size_t key_bytes, int id) {
    const bool is_stored = json_object_setn_new_nocheck(table, key, key_bytes, json_integer(id)) == 0;
    return is_stored ? EMTRI_OK : EM_OUT_OF_MEMORY(compiler->error);
}

bool em_recall(const json_t *table, const void *key, size_t key_bytes, int *id) {
    const json_t *known = json_object_getn(table, key, key_bytes);
    if (known)
        *id = (int)json_integer_value(known);
    return known != NULL;
}

// ---- Branches ----

// Its parts are the last of `part_ids`, from `first` on.
static emtri_status intern_branch(em_compiler *compiler, size_t first, unsigned types, int *branch) {
    const em_span parts = em_span_between(first, compiler->part_ids.count);
    EM_TRY(EM_LIST_ADD(compiler->part_ids, (int)types, compiler->error));
    const void *key = compiler->part_ids.items + first;
    const size_t key_bytes = (compiler->part_ids.count - first) * sizeof(int);
    if (em_recall(compiler->branch_by_contents, key, key_bytes, branch)) {
        compiler->part_ids.count = first;
        return EMTRI_OK;
    }
    *branch = (int)compiler->branches.count;
    EM_TRY(EM_LIST_ADD(compiler->branches, ((em_branch){.types = types, .parts = parts}), compiler->error));
    return em_remember(compiler, compiler->branch_by_contents, key, key_bytes, *branch);
}

static emtri_status merge_branches(em_compiler *compiler, em_branch one, em_branch other, int *branch) {
    const size_t first = compiler->part_ids.count;
    int at_one = one.parts.first;
    int at_other = other.parts.first;
    while (at_one < em_span_end(one.parts) || at_other < em_span_end(other.parts)) {
        const int of_one = at_one < em_span_end(one.parts) ? compiler->part_ids.items[at_one] : INT_MAX;
        const int of_other = at_other < em_span_end(other.parts) ? compiler->part_ids.items[at_other] : INT_MAX;
        EM_TRY(EM_LIST_ADD(compiler->part_ids, EM_MIN(of_one, of_other), compiler->error));
        at_one += of_one <= of_other;
        at_other += of_other <= of_one;
    }
    return intern_branch(compiler, first, one.types & other.types, branch);
}

// ---- Unions ----

static emtri_status new_union(em_compiler *compiler, int *choice) {
    *choice = (int)compiler->unions.count;
    return EM_LIST_ADD(compiler->unions, ((em_union){.rule = EM_NO_RULE}), compiler->error);
}

static emtri_status add_branch(em_compiler *compiler, int choice, int branch) {
    return EM_LIST_ADD(compiler->unions.items[choice].branches, branch, compiler->error);
}

static int compare_ids(const void *one, const void *other) {
    return *(const int *)one - *(const int *)other;
}

static void drop_repeats(em_ids *ids) {
    if (ids->count == 0)
        return;
    qsort(ids->items, ids->count, sizeof *ids->items, compare_ids);
    size_t kept = 1;
    for (size_t i = 1; i < ids->count; i++)
        if (ids->items[i] != ids->items[kept - 1])
            ids->items[kept++] = ids->items[i];
    ids->count = kept;
}

static emtri_status add_branches(em_compiler *compiler, int choice, int more) {
    const em_ids branches = compiler->unions.items[more].branches;
    EM_TRY(em_spend(compiler, branches.count));
    for (size_t i = 0; i < branches.count; i++)
        EM_TRY(add_branch(compiler, choice, branches.items[i]));
    return EMTRI_OK;
}

// `part` may be NULL.
static emtri_status single_branch(em_compiler *compiler, unsigned types, json_t *part, int *choice) {
    const size_t first = compiler->part_ids.count;
    if (part) {
        EM_TRY(EM_LIST_ADD(compiler->part_ids, (int)compiler->parts.count, compiler->error));
        EM_TRY(EM_LIST_ADD(compiler->parts, part, compiler->error));
    }
    int branch;
    EM_TRY(intern_branch(compiler, first, types, &branch));
    EM_TRY(new_union(compiler, choice));
    return add_branch(compiler, *choice, branch);
}

emtri_status em_start_unions(em_compiler *compiler) {
    int choice;
    EM_TRY(single_branch(compiler, EM_TYPE_ANY, NULL, &choice));
    return new_union(compiler, &choice);
}

static emtri_status add_intersection(em_compiler *compiler, int choice, em_branch one, em_branch other) {
    EM_TRY(em_spend(compiler, 1 + (size_t)one.parts.count + (size_t)other.parts.count));
    if (!(one.types & other.types))
        return EMTRI_OK;
    int branch;
    EM_TRY(merge_branches(compiler, one, other, &branch));
    return add_branch(compiler, choice, branch);
}

static emtri_status intersect(em_compiler *compiler, int *choice, int other) {
    if (*choice == EM_ANYTHING || other == EM_ANYTHING) {
        *choice = other == EM_ANYTHING ? *choice : other;
        return EMTRI_OK;
    }
    const em_ids ones = compiler->unions.items[*choice].branches;
    const em_ids others = compiler->unions.items[other].branches;
    EM_TRY(new_union(compiler, choice));
    for (size_t i = 0; i < ones.count; i++)
        for (size_t j = 0; j < others.count; j++)
            EM_TRY(add_intersection(compiler, *choice, compiler->branches.items[ones.items[i]],
                                    compiler->branches.items[others.items[j]]));
    drop_repeats(&compiler->unions.items[*choice].branches);
    return EMTRI_OK;
}

// ---- One schema's own keywords ----

static emtri_status add_types_named(em_compiler *compiler, const json_t *type, unsigned *types) {
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"null", EM_TYPE_NULL},     {"boolean", EM_TYPE_BOOLEAN}, {"integer", EM_TYPE_INTEGER},
                 {"number", EM_TYPE_NUMBER}, {"string", EM_TYPE_STRING},   {"array", EM_TYPE_ARRAY},
                 {"object", EM_TYPE_OBJECT}};
    const em_string name = em_json_string(type);
    if (!name.data)
        return EM_REFUSE_SCHEMA(compiler, "has a \"%s\" that is no string or list of strings", "type");
    for (size_t i = 0; i < EM_COUNT(names); i++) {
        if (em_string_is(name, names[i].name)) {
            *types |= names[i].types;
            return EMTRI_OK;
        }
    }
    return EM_REFUSE_SCHEMA(compiler, "has the unknown type \"%.*s\"", EM_SHOW(name));
}

static emtri_status read_types(em_compiler *compiler, const json_t *type, unsigned *types) {
    *types = type ? 0 : EM_TYPE_ANY;
    if (type && !json_is_array(type))
        return add_types_named(compiler, type, types);
    for (size_t i = 0; i < json_array_size(type); i++)
        EM_TRY(add_types_named(compiler, json_array_get(type, i), types));
    return EMTRI_OK;
}

static emtri_status narrow_by_own_keywords(em_compiler *compiler, int *choice, json_t *schema) {
    unsigned types;
    EM_TRY(read_types(compiler, em_json_member(schema, "type"), &types));
    json_t *part = types_spoken_of(schema) ? schema : NULL;
    if (types == EM_TYPE_ANY && !part)
        return EMTRI_OK;
    int own;
    EM_TRY(single_branch(compiler, types, part, &own));
    return intersect(compiler, choice, own);
}

// The scalars share one branch, whose part is the list itself. Each array or object becomes a schema of its own.
static emtri_status narrow_by_values(em_compiler *compiler, int *choice, json_t *values) {
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(values); i++)
        types |= em_type_of(json_array_get(values, i));
    int listed;
    EM_TRY(single_branch(compiler, types & ~(unsigned)(EM_TYPE_ARRAY | EM_TYPE_OBJECT), values, &listed));
    for (size_t i = 0; i < json_array_size(values); i++) {
        json_t *value = json_array_get(values, i);
        if (!json_is_array(value) && !json_is_object(value))
            continue;
        int container = EM_ANYTHING;
        EM_TRY(em_narrow_by_invented(compiler, &container, em_schema_of_container(value)));
        EM_TRY(add_branches(compiler, listed, container));
    }
    return intersect(compiler, choice, listed);
}

static emtri_status narrow_by_constant(em_compiler *compiler, int *choice, json_t *constant) {
    if (!constant)
        return EMTRI_OK;
    json_t *values = json_pack("[O]", constant);
    if (json_array_append_new(compiler->invented, values) != 0)
        return EM_OUT_OF_MEMORY(compiler->error);
    return narrow_by_values(compiler, choice, values);
}

// ---- Combinators ----

static emtri_status narrow_by_reference(em_compiler *compiler, int *choice, const json_t *given) {
    const em_string reference = em_json_string(given);
    if (!reference.data)
        return given ? EM_REFUSE_SCHEMA(compiler, "has a \"%s\" that is no string", "$ref") : EMTRI_OK;
    json_t *target = json_object_getn(compiler->schema_by_reference, reference.data, reference.length);
    if (!target) {
        const bool takes_search = !em_string_has_prefix(reference, em_string_of("#/"));
        EM_TRY(em_spend(compiler, takes_search ? (size_t)compiler->root_values / EM_STEPS_PER_WORK : 0));
        target = em_schema_resolve(compiler->root, reference);
    }
    if (!target)
        return EM_REFUSE_SCHEMA(compiler, "refers to \"%.*s\", which is not in it", EM_SHOW(reference));
    if (json_object_setn_nocheck(compiler->schema_by_reference, reference.data, reference.length, target) != 0)
        return EM_OUT_OF_MEMORY(compiler->error);
    return em_narrow_union(compiler, choice, target);
}

static emtri_status narrow_by_all(em_compiler *compiler, int *choice, json_t *schemas) {
    for (size_t i = 0; i < json_array_size(schemas); i++)
        EM_TRY(em_narrow_union(compiler, choice, json_array_get(schemas, i)));
    return EMTRI_OK;
}

static emtri_status narrow_by_any(em_compiler *compiler, int *choice, json_t *schemas) {
    int any;
    EM_TRY(new_union(compiler, &any));
    for (size_t i = 0; i < json_array_size(schemas); i++) {
        int one = EM_ANYTHING;
        EM_TRY(em_narrow_union(compiler, &one, json_array_get(schemas, i)));
        EM_TRY(add_branches(compiler, any, one));
    }
    drop_repeats(&compiler->unions.items[any].branches);
    return intersect(compiler, choice, any);
}

// Zod writes an optional value as a union with {"not": {}}, which must not let any value in.
static bool negates_everything(const json_t *schema) {
    const json_t *negated = json_object_get(schema, "not");
    return json_is_true(negated) || (json_is_object(negated) && json_object_size(negated) == 0);
}

static emtri_status narrow_by_keywords(em_compiler *compiler, int *choice, json_t *schema) {
    static const struct {
        const char *name;
        emtri_status (*narrow)(em_compiler *compiler, int *choice, json_t *list);
    } lists[] = {
        {"enum", narrow_by_values}, {"allOf", narrow_by_all}, {"anyOf", narrow_by_any}, {"oneOf", narrow_by_any}};
    EM_TRY(narrow_by_own_keywords(compiler, choice, schema));
    EM_TRY(narrow_by_constant(compiler, choice, json_object_get(schema, "const")));
    EM_TRY(narrow_by_reference(compiler, choice, em_json_member(schema, "$ref")));
    for (size_t i = 0; i < EM_COUNT(lists); i++) {
        json_t *list = em_json_member(schema, lists[i].name);
        if (list && !json_is_array(list))
            return EM_REFUSE_SCHEMA(compiler, "has an \"%s\" that is no list", lists[i].name);
        if (list)
            EM_TRY(lists[i].narrow(compiler, choice, list));
    }
    return EMTRI_OK;
}

static emtri_status union_of(em_compiler *compiler, json_t *schema, int *choice) {
    const uintptr_t key = (uintptr_t)schema;
    *choice = EM_ANYTHING;
    if (em_recall(compiler->union_by_schema, &key, sizeof key, choice))
        return EMTRI_OK;
    if (compiler->nesting == MAX_COMBINATOR_NESTING)
        return EM_REFUSE_SCHEMA(compiler, "chains more than %d references and unions", MAX_COMBINATOR_NESTING);
    // A schema that comes back to itself without descending into a child adds no value that way.
    EM_TRY(em_remember(compiler, compiler->union_by_schema, &key, sizeof key, EM_NOTHING));
    compiler->nesting++;
    EM_TRY(narrow_by_keywords(compiler, choice, schema));
    compiler->nesting--;
    return em_remember(compiler, compiler->union_by_schema, &key, sizeof key, *choice);
}

emtri_status em_narrow_union(em_compiler *compiler, int *choice, json_t *schema) {
    if (json_is_false(schema) || negates_everything(schema))
        *choice = EM_NOTHING;
    if (!schema || json_is_boolean(schema) || json_is_null(schema))
        return EMTRI_OK;
    if (!json_is_object(schema))
        return EM_REFUSE_SCHEMA(compiler, "has %s where a schema belongs", "a string, number or list");
    int own;
    EM_TRY(union_of(compiler, schema, &own));
    return intersect(compiler, choice, own);
}

emtri_status em_narrow_by_invented(em_compiler *compiler, int *choice, json_t *schema) {
    if (json_array_append_new(compiler->invented, schema) != 0)
        return EM_OUT_OF_MEMORY(compiler->error);
    return em_narrow_union(compiler, choice, schema);
}
