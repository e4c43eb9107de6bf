// Unions of branches: making, joining and intersecting them, within the allowance of work.
#include "chat/grammar/compiler.h"

#include <stdlib.h>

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

emtri_status em_new_union(em_compiler *compiler, int *choice) {
    *choice = (int)compiler->unions.count;
    return EM_LIST_ADD(compiler->unions, ((em_union){.rule = EM_NO_RULE}), compiler->error);
}

static emtri_status add_branch(em_compiler *compiler, int choice, int branch) {
    return EM_LIST_ADD(compiler->unions.items[choice].branches, branch, compiler->error);
}

static int compare_ids(const void *one, const void *other) {
    return *(const int *)one - *(const int *)other;
}

void em_drop_repeats(em_compiler *compiler, int choice) {
    em_ids *ids = &compiler->unions.items[choice].branches;
    if (ids->count == 0)
        return;
    qsort(ids->items, ids->count, sizeof *ids->items, compare_ids);
    size_t kept = 1;
    for (size_t i = 1; i < ids->count; i++)
        if (ids->items[i] != ids->items[kept - 1])
            ids->items[kept++] = ids->items[i];
    ids->count = kept;
}

emtri_status em_add_branches(em_compiler *compiler, int choice, int more) {
    const em_ids branches = compiler->unions.items[more].branches;
    EM_TRY(em_spend(compiler, branches.count));
    for (size_t i = 0; i < branches.count; i++)
        EM_TRY(add_branch(compiler, choice, branches.items[i]));
    return EMTRI_OK;
}

emtri_status em_single_branch(em_compiler *compiler, unsigned types, json_t *part, int *choice) {
    const size_t first = compiler->part_ids.count;
    if (part) {
        EM_TRY(EM_LIST_ADD(compiler->part_ids, (int)compiler->parts.count, compiler->error));
        EM_TRY(EM_LIST_ADD(compiler->parts, part, compiler->error));
    }
    int branch;
    EM_TRY(intern_branch(compiler, first, types, &branch));
    EM_TRY(em_new_union(compiler, choice));
    return add_branch(compiler, *choice, branch);
}

emtri_status em_start_unions(em_compiler *compiler) {
    int choice;
    EM_TRY(em_single_branch(compiler, EM_TYPE_ANY, NULL, &choice));
    return em_new_union(compiler, &choice);
}

static emtri_status add_intersection(em_compiler *compiler, int choice, em_branch one, em_branch other) {
    EM_TRY(em_spend(compiler, 1 + (size_t)one.parts.count + (size_t)other.parts.count));
    if (!(one.types & other.types))
        return EMTRI_OK;
    int branch;
    EM_TRY(merge_branches(compiler, one, other, &branch));
    return add_branch(compiler, choice, branch);
}

emtri_status em_intersect(em_compiler *compiler, int *choice, int other) {
    if (*choice == EM_ANYTHING || other == EM_ANYTHING) {
        *choice = other == EM_ANYTHING ? *choice : other;
        return EMTRI_OK;
    }
    const em_ids ones = compiler->unions.items[*choice].branches;
    const em_ids others = compiler->unions.items[other].branches;
    EM_TRY(em_new_union(compiler, choice));
    for (size_t i = 0; i < ones.count; i++)
        for (size_t j = 0; j < others.count; j++)
            EM_TRY(add_intersection(compiler, *choice, compiler->branches.items[ones.items[i]],
                                    compiler->branches.items[others.items[j]]));
    em_drop_repeats(compiler, *choice);
    return EMTRI_OK;
}
