// Drives the compiling of a schema, and finds which of its forms can be written at all.
#include "chat/grammar/compiler.h"

#include <stdlib.h>

enum {
    BASE_WORK = 1 << 18,
    WORK_PER_VALUE = 64,
    MAX_BRANCHES = 8192, // of one value, since every mask there tries each of them
};

emtri_status em_grammar_add_word(em_grammar *grammar, em_word word, emtri_error *error) {
    if (!grammar->texts)
        grammar->texts = json_array();
    json_t *copy = json_stringn_nocheck(word.text.data, word.text.length);
    if (json_array_append_new(grammar->texts, copy) != 0)
        return EM_OUT_OF_MEMORY(error);
    word.text.data = json_string_value(copy);
    return EM_LIST_ADD(grammar->words, word, error);
}

void em_grammar_free(em_grammar *grammar) {
    free(grammar->rules.items);
    free(grammar->forms.items);
    free(grammar->words.items);
    free(grammar->choices.items);
    json_decref(grammar->texts);
    json_decref(grammar->rule_by_tool);
}

// ---- Rules ----

emtri_status em_rule_of_union(em_compiler *compiler, int choice, int *rule) {
    if (compiler->unions.items[choice].rule == EM_NO_RULE) {
        compiler->unions.items[choice].rule = (int)compiler->grammar->rules.count;
        EM_TRY(EM_LIST_ADD(compiler->grammar->rules, ((em_rule){.height = EM_UNWRITABLE}), compiler->error));
        EM_TRY(EM_LIST_ADD(compiler->pending, choice, compiler->error));
    }
    *rule = compiler->unions.items[choice].rule;
    return EMTRI_OK;
}

// The parser does not let a branch that says nothing decide a type.
static unsigned rivals_among(const em_compiler *compiler, em_ids branches) {
    unsigned kinds = 0;
    for (size_t i = 0; compiler->syntax == EM_SYNTAX_MARKUP && i < branches.count; i++) {
        const em_span forms = compiler->branches.items[branches.items[i]].forms;
        for (int form = forms.first; branches.items[i] != EM_ANYTHING && form < em_span_end(forms); form++)
            kinds |= compiler->grammar->forms.items[form].kind;
    }
    return kinds;
}

// The variants of a wide union often repeat a string or a number, which then is one candidate and not many.
static emtri_status share_form(em_compiler *compiler, const em_form *form, int *id) {
    const em_number_range *range = &form->range;
    const em_fixed key[] = {form->kind,  form->least, form->most,        range->least,
                            range->most, range->unit, range->is_integer, range->is_bounded};
    return em_recall(compiler->form_by_limits, key, sizeof key, id)
               ? EMTRI_OK
               : em_remember(compiler, compiler->form_by_limits, key, sizeof key, *id);
}

// A form that would be misread is left out, unless a child can show what it is.
static emtri_status add_choice(em_compiler *compiler, int id, unsigned rivals) {
    em_grammar *grammar = compiler->grammar;
    em_form form = grammar->forms.items[id];
    EM_TRY(em_spend(compiler, 1));
    if (form.kind & (EM_FORM_STRING | EM_FORM_NUMBER))
        EM_TRY(share_form(compiler, &form, &id));
    if (em_is_outranked(form.kind, rivals) && form.least == 0 && form.required == 0) {
        if (!(form.kind & EM_FORM_CONTAINERS))
            return EMTRI_OK;
        form.least = 1;
        id = (int)grammar->forms.count;
        EM_TRY(EM_LIST_ADD(grammar->forms, form, compiler->error));
    }
    return EM_LIST_ADD(grammar->choices, id, compiler->error);
}

static emtri_status fill_rule(em_compiler *compiler, em_union choice) {
    em_grammar *grammar = compiler->grammar;
    if (choice.branches.count > MAX_BRANCHES)
        return EM_REFUSE_SCHEMA(compiler, "gives one value more than %d alternatives; use an enum", MAX_BRANCHES);
    for (size_t i = 0; i < choice.branches.count; i++)
        EM_TRY(em_build_branch(compiler, choice.branches.items[i]));
    const unsigned rivals = rivals_among(compiler, choice.branches);
    const size_t first = grammar->choices.count;
    for (size_t i = 0; i < choice.branches.count; i++) {
        const em_span forms = compiler->branches.items[choice.branches.items[i]].forms;
        for (int form = forms.first; form < em_span_end(forms); form++)
            EM_TRY(add_choice(compiler, form, rivals));
    }
    grammar->rules.items[choice.rule].forms = em_span_between(first, grammar->choices.count);
    grammar->rules.items[choice.rule].rivals = rivals;
    return EMTRI_OK;
}

// Only filled rules tell which members may be null.
static void count_demanded(em_grammar *grammar, size_t first_form) {
    for (size_t i = first_form; i < grammar->forms.count; i++) {
        em_form *form = &grammar->forms.items[i];
        for (int at = form->words.first; form->required > 0 && at < em_span_end(form->words); at++)
            form->demanded += em_is_demanded(grammar, &grammar->words.items[at]);
    }
}

// ---- Heights ----

int em_undeclared_rule(const em_grammar *grammar, const em_form *object, int height) {
    if (grammar->rules.items[object->rest].height <= height)
        return object->rest;
    for (int i = object->fixed.first; i < em_span_end(object->fixed); i++)
        if (grammar->rules.items[grammar->words.items[i].rule].height <= height)
            return grammar->words.items[i].rule;
    return EM_NO_RULE;
}

static bool has_entries_within(const em_grammar *grammar, const em_form *array, int height) {
    for (int i = 0; i < EM_MIN(array->least, array->fixed.count + 1); i++)
        if (grammar->rules.items[em_entry_rule(grammar, array, i)].height > height)
            return false;
    return true;
}

static bool has_members_within(const em_grammar *grammar, const em_form *object, int height) {
    int writable = 0;
    for (int i = object->words.first; i < em_span_end(object->words); i++) {
        const bool fits = grammar->rules.items[grammar->words.items[i].rule].height <= height;
        if (!fits && grammar->words.items[i].is_required)
            return false;
        writable += fits;
    }
    return writable >= object->least || em_undeclared_rule(grammar, object, height) != EM_NO_RULE;
}

static bool has_children_within(const em_grammar *grammar, const em_form *form, int height) {
    if (!(form->kind & EM_FORM_CONTAINERS) || EM_MAX(form->least, form->required) > form->most)
        return false;
    return form->kind == EM_FORM_ARRAY ? has_entries_within(grammar, form, height)
                                       : has_members_within(grammar, form, height);
}

static void update_rules(em_grammar *grammar, size_t first_rule) {
    for (size_t i = first_rule; i < grammar->rules.count; i++) {
        em_rule *rule = &grammar->rules.items[i];
        for (int at = rule->forms.first; at < em_span_end(rule->forms); at++)
            rule->height = EM_MIN(rule->height, grammar->forms.items[grammar->choices.items[at]].height);
    }
}

// From the scalars upwards. What is never reached, such as an object that requires itself, stays unwritable.
static void measure_heights(em_grammar *grammar, size_t first_rule, size_t first_form) {
    bool has_grown = true;
    update_rules(grammar, first_rule);
    for (int height = 1; height <= EM_MAX_NESTING && has_grown; height++) {
        has_grown = false;
        for (size_t i = first_form; i < grammar->forms.count; i++) {
            em_form *form = &grammar->forms.items[i];
            if (form->height == EM_UNWRITABLE && has_children_within(grammar, form, height - 1)) {
                form->height = height;
                has_grown = true;
            }
        }
        update_rules(grammar, first_rule);
    }
}

// ---- A whole schema ----

static int64_t count_values(json_t *value) {
    int64_t count = 1 + (int64_t)json_string_length(value) / EM_STEPS_PER_WORK;
    for (size_t i = 0; i < json_array_size(value); i++)
        count += count_values(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        count += count_values(json_object_iter_value(at));
    return count;
}

static emtri_status compile(em_compiler *compiler, int *rule) {
    em_grammar *grammar = compiler->grammar;
    const size_t first_rule = grammar->rules.count;
    const size_t first_form = grammar->forms.count;
    int choice = EM_ANYTHING;
    EM_TRY(em_start_unions(compiler));
    if (compiler->syntax == EM_SYNTAX_MARKUP)
        EM_TRY(em_narrow_by_invented(compiler, &choice, json_pack("{ss}", "type", "object")));
    EM_TRY(em_narrow_union(compiler, &choice, compiler->source.root));
    EM_TRY(em_rule_of_union(compiler, choice, rule));
    for (size_t i = 0; i < compiler->pending.count; i++)
        EM_TRY(fill_rule(compiler, compiler->unions.items[compiler->pending.items[i]]));
    count_demanded(grammar, first_form);
    measure_heights(grammar, first_rule, first_form);
    if (grammar->rules.items[*rule].height == EM_UNWRITABLE)
        return EM_REFUSE_SCHEMA(compiler, "is satisfied by no value that can be written within %d levels",
                                EM_MAX_NESTING);
    return EMTRI_OK;
}

static void free_compiler(em_compiler *compiler) {
    for (size_t i = 0; i < compiler->unions.count; i++)
        free(compiler->unions.items[i].branches.items);
    free(compiler->unions.items);
    free(compiler->branches.items);
    free(compiler->parts.items);
    free(compiler->part_ids.items);
    free(compiler->pending.items);
    json_decref(compiler->union_by_schema);
    json_decref(compiler->branch_by_contents);
    json_decref(compiler->form_by_limits);
    json_decref(compiler->invented);
    em_schema_source_free(&compiler->source);
    em_buffer_free(&compiler->spelling);
}

emtri_status em_grammar_add(em_grammar *grammar, json_t *schema, em_syntax syntax, const char *what, int *rule,
                            emtri_error *error) {
    // jansson fails to store into a table that could not be made, so those need no check of their own.
    em_compiler compiler = {
        .grammar = grammar,
        .source = {.root = schema},
        .syntax = syntax,
        .what = what,
        .error = error,
        .union_by_schema = json_object(),
        .branch_by_contents = json_object(),
        .form_by_limits = json_object(),
        .invented = json_array(),
        .work_left = grammar->work_saved + WORK_PER_VALUE * count_values(schema) + BASE_WORK,
    };
    const emtri_status status = compile(&compiler, rule);
    grammar->work_saved = EM_MAX(compiler.work_left, 0) - BASE_WORK;
    const bool is_void = compiler.source.failed || compiler.spelling.failed;
    free_compiler(&compiler);
    return is_void ? EM_OUT_OF_MEMORY(error) : status;
}
