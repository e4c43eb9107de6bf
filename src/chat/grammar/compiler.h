// The steps of compiling one schema. keywords.c turns a schema into a union of branches, with the algebra in unions.c;
// forms.c and literals.c turn a branch into forms; and grammar.c drives them. Each schema, branch and union is dealt
// with once, so cycles end.
#pragma once

#include "chat/grammar/grammar.h"
#include "chat/schema.h"

// The values of these types that satisfy all these parts. A part is a schema, of which only the keywords that limit one
// type count, or the list of an `enum` or `const`.
typedef struct {
    unsigned types;
    em_span parts; // in `part_ids`, ascending
    bool is_built;
    em_span forms;
} em_branch;

typedef struct {
    em_ids branches; // ascending
    int rule;        // or EM_NO_RULE
} em_union;

// What counts as one unit of work: so many bytes copied, or values compared or searched.
enum { EM_STEPS_PER_WORK = 64 };

// The first two unions, and the first branch.
enum { EM_ANYTHING, EM_NOTHING };

typedef struct {
    em_grammar *grammar;
    // If either has failed, whatever came of the compiling is void.
    em_schema_source source;
    em_buffer spelling; // of the number being read
    em_syntax syntax;
    const char *what;
    emtri_error *error;

    EM_LIST(json_t *) parts;
    em_ids part_ids;
    EM_LIST(em_branch) branches;
    EM_LIST(em_union) unions;
    em_ids pending; // the union of each rule that this schema has added
    // Objects that serve as hash tables:
    json_t *union_by_schema, *branch_by_contents, *form_by_limits;
    json_t *invented; // an array that owns the schemas made up on the way
    int nesting;
    int64_t work_left;
} em_compiler;

#define EM_REFUSE_SCHEMA(compiler, format, ...)                                                                        \
    EM_FAIL((compiler)->error, EMTRI_ERROR_ARGUMENT, "%s " format, (compiler)->what, __VA_ARGS__)

static inline json_t *em_part(const em_compiler *compiler, em_span parts, int index) {
    return compiler->parts.items[compiler->part_ids.items[parts.first + index]];
}

// ---- unions.c ----

// Intersected unions multiply, so all work counts against an allowance that grows with the schema's size.
emtri_status em_spend(em_compiler *compiler, size_t work);
// For the compiler's tables. Recalling a key that is not there leaves `*id` alone.
emtri_status em_remember(em_compiler *compiler, json_t *table, const void *key, size_t key_bytes, int id);
bool em_recall(const json_t *table, const void *key, size_t key_bytes, int *id);

// A union is known by its index, which is called a `choice`.
emtri_status em_start_unions(em_compiler *compiler);
emtri_status em_new_union(em_compiler *compiler, int *choice);
// A new union of one branch. `part` may be NULL.
emtri_status em_single_branch(em_compiler *compiler, unsigned types, json_t *part, int *choice);
// Adds those of the union `more`. Drop the repeats after the last.
emtri_status em_add_branches(em_compiler *compiler, int choice, int more);
void em_drop_repeats(em_compiler *compiler, int choice);
// Makes `*choice` the union of what is in both.
emtri_status em_intersect(em_compiler *compiler, int *choice, int other);

// ---- keywords.c ----

// Leaves in `*choice`, a union, what also satisfies `schema`, which may be NULL.
emtri_status em_narrow_union(em_compiler *compiler, int *choice, json_t *schema);
// The same for a schema that was just made, whose reference it takes. NULL means that memory ran out.
emtri_status em_narrow_by_invented(em_compiler *compiler, int *choice, json_t *schema);
// The types that the keywords of a branch's parts speak of, or 0.
unsigned em_types_implied(const em_compiler *compiler, em_span parts);

// ---- grammar.c ----

// The rule is filled in later.
emtri_status em_rule_of_union(em_compiler *compiler, int choice, int *rule);

// ---- forms.c ----

emtri_status em_build_branch(em_compiler *compiler, int branch);
// A string, or a number, under the limits of all the parts.
em_form em_string_form(const em_compiler *compiler, em_span parts);
em_form em_number_form(em_compiler *compiler, em_span parts, unsigned types);

// ---- literals.c ----

// As em_type_of, but a number is an integer or a fraction. Whole ones are integers however they are spelled.
em_type em_exact_type_of(const json_t *value);
// A new schema that only this array or object satisfies, or NULL if memory runs out.
json_t *em_schema_of_container(json_t *value);

// Whether the branch allows only the scalars that one of its parts lists.
bool em_lists_scalars(const em_compiler *compiler, em_branch branch);
// Adds the forms of its listed strings, and of its nulls, booleans and listed numbers.
emtri_status em_build_literals(em_compiler *compiler, em_branch branch);
