// Turns a branch into one form for each of its types.
#include "chat/grammar/compiler.h"
#include "chat/markers.h"

#include <math.h>

// ---- Limits ----

static int read_count(const json_t *schema, const char *keyword, int otherwise) {
    const json_t *count = json_object_get(schema, keyword);
    if (em_json_long_integer(count).data)
        return INT_MAX;
    return json_is_number(count) ? (int)fmax(0, fmin(json_number_value(count), INT_MAX)) : otherwise;
}

static em_form counted_form(const em_compiler *compiler, em_span parts, em_form_kind kind, const char *least_keyword,
                            const char *most_keyword) {
    em_form form = {.kind = kind, .most = INT_MAX};
    for (int i = 0; i < parts.count; i++) {
        const int least = read_count(em_part(compiler, parts, i), least_keyword, 0);
        const int most = read_count(em_part(compiler, parts, i), most_keyword, INT_MAX);
        form.least = EM_MAX(form.least, least);
        form.most = EM_MIN(form.most, most);
    }
    form.height = (kind & EM_FORM_CONTAINERS) || form.least > form.most ? EM_UNWRITABLE : 0;
    return form;
}

em_form em_string_form(const em_compiler *compiler, em_span parts) {
    return counted_form(compiler, parts, EM_FORM_STRING, "minLength", "maxLength");
}

em_form em_number_form(em_compiler *compiler, em_span parts, unsigned types) {
    em_form form = {.kind = EM_FORM_NUMBER, .range = em_all_numbers(!(types & EM_TYPE_FRACTION))};
    for (int i = 0; i < parts.count; i++)
        em_number_range_narrow(&form.range, em_part(compiler, parts, i), &compiler->spelling);
    form.height = em_range_overlaps(&form.range, form.range.least, form.range.most) ? 0 : EM_UNWRITABLE;
    return form;
}

// Appends a word whose rule is that of the union.
static emtri_status add_child(em_compiler *compiler, em_word word, int choice) {
    EM_TRY(em_spend(compiler, word.text.length / EM_STEPS_PER_WORK));
    EM_TRY(em_rule_of_union(compiler, choice, &word.rule));
    return em_grammar_add_word(compiler->grammar, word, compiler->error);
}

// ---- Arrays ----

static emtri_status entry_union(em_compiler *compiler, em_span parts, size_t index, int *choice) {
    EM_TRY(em_spend(compiler, 1 + (size_t)parts.count));
    *choice = EM_ANYTHING;
    for (int i = 0; i < parts.count; i++)
        EM_TRY(em_narrow_union(compiler, choice, em_schema_of_entry(em_part(compiler, parts, i), index)));
    return EMTRI_OK;
}

static size_t count_fixed_entries(const em_compiler *compiler, em_span parts) {
    size_t most = 0;
    for (int i = 0; i < parts.count; i++) {
        const json_t *part = em_part(compiler, parts, i);
        most = EM_MAX(most, json_array_size(json_object_get(part, "prefixItems")));
        most = EM_MAX(most, json_array_size(json_object_get(part, "items")));
    }
    return most;
}

static emtri_status build_array(em_compiler *compiler, em_span parts) {
    em_form form = counted_form(compiler, parts, EM_FORM_ARRAY, "minItems", "maxItems");
    form.fixed = (em_span){(int)compiler->grammar->words.count, (int)count_fixed_entries(compiler, parts)};
    int choice;
    for (int index = 0; index < form.fixed.count; index++) {
        EM_TRY(entry_union(compiler, parts, (size_t)index, &choice));
        EM_TRY(add_child(compiler, (em_word){.text = em_string_of("")}, choice));
    }
    EM_TRY(entry_union(compiler, parts, (size_t)form.fixed.count, &choice));
    EM_TRY(em_rule_of_union(compiler, choice, &form.rest));
    return EM_LIST_ADD(compiler->grammar->forms, form, compiler->error);
}

// ---- Objects ----

static emtri_status narrow_by_member(em_compiler *compiler, int *choice, const json_t *part, em_string name) {
    em_member_schemas schemas = em_schemas_of_member(part, name);
    EM_TRY(em_spend(compiler, 1 + EM_PATTERN_WORK * json_object_size(schemas.patterns)));
    for (json_t *schema; (schema = em_next_member_schema(&compiler->source, &schemas));)
        EM_TRY(em_narrow_union(compiler, choice, schema));
    return EMTRI_OK;
}

static emtri_status add_member(em_compiler *compiler, em_span parts, em_word member) {
    const bool is_markup = compiler->syntax == EM_SYNTAX_MARKUP;
    const bool is_writable = !em_holds(member.text, EM_TAG_PREFIX) && (!is_markup || em_is_element_name(member.text));
    int choice = is_writable ? EM_ANYTHING : EM_NOTHING;
    for (int i = 0; i < parts.count; i++)
        EM_TRY(narrow_by_member(compiler, &choice, em_part(compiler, parts, i), member.text));
    if (is_markup)
        return add_child(compiler, member, choice);
    em_buffer escaped = {0};
    em_json_write_escaped(&escaped, member.text);
    member.text = em_buffer_string(&escaped);
    const emtri_status status =
        escaped.failed ? EM_OUT_OF_MEMORY(compiler->error) : add_child(compiler, member, choice);
    em_buffer_free(&escaped);
    return status;
}

// `names` gets a member for each name that a part mentions, true if it is required.
static bool collect_names(const em_compiler *compiler, em_span parts, json_t *names) {
    bool failed = false;
    for (int i = 0; i < parts.count; i++) {
        json_t *properties = json_object_get(em_part(compiler, parts, i), "properties");
        for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
            failed |= json_object_set_nocheck(names, json_object_iter_key(at), json_false()) != 0;
    }
    for (int i = 0; i < parts.count; i++) {
        const json_t *required = json_object_get(em_part(compiler, parts, i), "required");
        for (size_t at = 0; at < json_array_size(required); at++) {
            const em_string name = em_json_string(json_array_get(required, at));
            failed |= name.data && json_object_setn_nocheck(names, name.data, name.length, json_true()) != 0;
        }
    }
    return !failed;
}

static emtri_status add_members(em_compiler *compiler, em_span parts, em_form *form) {
    json_t *names = json_object();
    emtri_status status = names && collect_names(compiler, parts, names) ? EMTRI_OK : EM_OUT_OF_MEMORY(compiler->error);
    form->words = (em_span){(int)compiler->grammar->words.count, (int)json_object_size(names)};
    for (void *at = json_object_iter(names); at && status == EMTRI_OK; at = json_object_iter_next(names, at)) {
        const em_word member = {.text = em_json_key(at), .is_required = json_is_true(json_object_iter_value(at))};
        form->required += member.is_required;
        status = add_member(compiler, parts, member);
    }
    json_decref(names);
    EM_TRY(status);
    em_sort_words(compiler->grammar->words.items, form->words);
    return EMTRI_OK;
}

// What the parts ask of an undeclared member that matches `pattern`, or none if that is NULL.
static emtri_status undeclared_union(em_compiler *compiler, em_span parts, const char *pattern, int *choice) {
    EM_TRY(em_spend(compiler, 1 + (size_t)parts.count));
    *choice = EM_ANYTHING;
    for (int i = 0; i < parts.count; i++) {
        const json_t *part = em_part(compiler, parts, i);
        json_t *matched = pattern ? json_object_get(json_object_get(part, "patternProperties"), pattern) : NULL;
        EM_TRY(em_narrow_union(compiler, choice, matched ? matched : json_object_get(part, "additionalProperties")));
    }
    return EMTRI_OK;
}

static emtri_status build_object(em_compiler *compiler, em_span parts) {
    em_form form = counted_form(compiler, parts, EM_FORM_OBJECT, "minProperties", "maxProperties");
    EM_TRY(add_members(compiler, parts, &form));
    const size_t first_pattern = compiler->grammar->words.count;
    int choice;
    for (int i = 0; i < parts.count; i++) {
        json_t *patterns = json_object_get(em_part(compiler, parts, i), "patternProperties");
        for (void *at = json_object_iter(patterns); at; at = json_object_iter_next(patterns, at)) {
            EM_TRY(undeclared_union(compiler, parts, json_object_iter_key(at), &choice));
            EM_TRY(add_child(compiler, (em_word){.text = em_json_key(at)}, choice));
        }
    }
    form.fixed = em_span_between(first_pattern, compiler->grammar->words.count);
    EM_TRY(undeclared_union(compiler, parts, NULL, &choice));
    EM_TRY(em_rule_of_union(compiler, choice, &form.rest));
    return EM_LIST_ADD(compiler->grammar->forms, form, compiler->error);
}

// ---- A branch ----

static emtri_status build_forms(em_compiler *compiler, em_branch branch) {
    // Whoever lists properties and names no type means an object, and the reply's parser reads it so.
    if (branch.types == EM_TYPE_ANY && branch.parts.count > 0)
        branch.types = em_types_implied(compiler, branch.parts);
    EM_TRY(em_build_literals(compiler, branch));
    if (em_lists_scalars(compiler, branch))
        return EMTRI_OK;
    em_grammar *grammar = compiler->grammar;
    if (branch.types & EM_TYPE_STRING)
        EM_TRY(EM_LIST_ADD(grammar->forms, em_string_form(compiler, branch.parts), compiler->error));
    if (branch.types & EM_TYPE_NUMBER)
        EM_TRY(EM_LIST_ADD(grammar->forms, em_number_form(compiler, branch.parts, branch.types), compiler->error));
    if (branch.types & EM_TYPE_ARRAY)
        EM_TRY(build_array(compiler, branch.parts));
    return branch.types & EM_TYPE_OBJECT ? build_object(compiler, branch.parts) : EMTRI_OK;
}

emtri_status em_build_branch(em_compiler *compiler, int branch) {
    if (compiler->branches.items[branch].is_built)
        return EMTRI_OK;
    const size_t first = compiler->grammar->forms.count;
    EM_TRY(build_forms(compiler, compiler->branches.items[branch]));
    compiler->branches.items[branch].is_built = true;
    compiler->branches.items[branch].forms = em_span_between(first, compiler->grammar->forms.count);
    return EMTRI_OK;
}
