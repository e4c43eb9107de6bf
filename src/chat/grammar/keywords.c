// Multiplies out $ref, allOf, anyOf and oneOf, so that a schema becomes one union of branches.
#include "chat/grammar/compiler.h"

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
    {"multipleOf", EM_TYPE_NUMBER},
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

// ---- One schema's own keywords ----

static emtri_status add_types_named(em_compiler *compiler, const json_t *type, unsigned *types) {
    const em_string name = em_json_string(type);
    if (!name.data)
        return EM_REFUSE_SCHEMA(compiler, "has a \"%s\" that is no string or list of strings", "type");
    const unsigned named = em_types_named(name);
    *types |= named;
    return named ? EMTRI_OK : EM_REFUSE_SCHEMA(compiler, "has the unknown type \"%.*s\"", EM_SHOW(name));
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
    if (em_is_nullable(schema))
        types |= EM_TYPE_NULL;
    json_t *part = types_spoken_of(schema) ? schema : NULL;
    if (types == EM_TYPE_ANY && !part)
        return EMTRI_OK;
    int own;
    EM_TRY(em_single_branch(compiler, types, part, &own));
    return em_intersect(compiler, choice, own);
}

// The scalars share one branch, whose part is the list itself. Each array or object becomes a schema of its own.
static emtri_status narrow_by_values(em_compiler *compiler, int *choice, json_t *values) {
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(values); i++)
        types |= em_exact_type_of(json_array_get(values, i));
    int listed;
    EM_TRY(em_single_branch(compiler, types & ~(unsigned)(EM_TYPE_ARRAY | EM_TYPE_OBJECT), values, &listed));
    for (size_t i = 0; i < json_array_size(values); i++) {
        json_t *value = json_array_get(values, i);
        if (!json_is_array(value) && !json_is_object(value))
            continue;
        int container = EM_ANYTHING;
        EM_TRY(em_narrow_by_invented(compiler, &container, em_schema_of_container(value)));
        EM_TRY(em_add_branches(compiler, listed, container));
    }
    return em_intersect(compiler, choice, listed);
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
    compiler->source.values_searched = 0;
    json_t *target = em_schema_resolve(&compiler->source, reference);
    EM_TRY(em_spend(compiler, compiler->source.values_searched / EM_STEPS_PER_WORK));
    if (!target)
        return EM_REFUSE_SCHEMA(compiler, "refers to \"%.*s\", which is not in it", EM_SHOW(reference));
    return em_narrow_union(compiler, choice, target);
}

static emtri_status narrow_by_all(em_compiler *compiler, int *choice, json_t *schemas) {
    for (size_t i = 0; i < json_array_size(schemas); i++)
        EM_TRY(em_narrow_union(compiler, choice, json_array_get(schemas, i)));
    return EMTRI_OK;
}

static emtri_status narrow_by_any(em_compiler *compiler, int *choice, json_t *schemas) {
    int any;
    EM_TRY(em_new_union(compiler, &any));
    for (size_t i = 0; i < json_array_size(schemas); i++) {
        int one = EM_ANYTHING;
        EM_TRY(em_narrow_union(compiler, &one, json_array_get(schemas, i)));
        EM_TRY(em_add_branches(compiler, any, one));
    }
    em_drop_repeats(compiler, any);
    return em_intersect(compiler, choice, any);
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
    return em_intersect(compiler, choice, own);
}

emtri_status em_narrow_by_invented(em_compiler *compiler, int *choice, json_t *schema) {
    if (json_array_append_new(compiler->invented, schema) != 0)
        return EM_OUT_OF_MEMORY(compiler->error);
    return em_narrow_union(compiler, choice, schema);
}
