// The values that a schema fixes: enum, const, null and the booleans.
#include "chat/grammar/compiler.h"
#include "chat/markers.h"

#include <math.h>

em_type em_exact_type_of(const json_t *value) {
    if (em_type_of(value) != EM_TYPE_NUMBER)
        return em_type_of(value);
    return fmod(json_real_value(value), 1) == 0 ? EM_TYPE_INTEGER : EM_TYPE_FRACTION;
}

static json_t *schema_of_array(json_t *array) {
    json_t *entries = json_array();
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (json_array_append_new(entries, json_pack("{sO}", "const", json_array_get(array, i))) != 0) {
            json_decref(entries);
            return NULL;
        }
    }
    return json_pack("{ss so sb sI}", "type", "array", "prefixItems", entries, "items", false, "minItems",
                     (json_int_t)json_array_size(array));
}

static json_t *schema_of_object(json_t *object) {
    json_t *members = json_object();
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        json_t *member = json_pack("{sO}", "const", json_object_iter_value(at));
        if (json_object_set_new(members, json_object_iter_key(at), member) != 0) {
            json_decref(members);
            return NULL;
        }
    }
    return json_pack("{ss so sb sI}", "type", "object", "properties", members, "additionalProperties", false,
                     "minProperties", (json_int_t)json_object_size(object));
}

json_t *em_schema_of_container(json_t *value) {
    return json_is_array(value) ? schema_of_array(value) : schema_of_object(value);
}

// ---- Scalars ----

// The first of the branch's parts that is a list, or NULL.
static json_t *list_of(const em_compiler *compiler, em_branch branch) {
    for (int i = 0; i < branch.parts.count; i++)
        if (json_is_array(em_part(compiler, branch.parts, i)))
            return em_part(compiler, branch.parts, i);
    return NULL;
}

bool em_lists_scalars(const em_compiler *compiler, em_branch branch) {
    return list_of(compiler, branch) != NULL;
}

static bool has_value(const json_t *list, const json_t *value) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (em_is_same_value(json_array_get(list, i), value))
            return true;
    return false;
}

static bool is_within_limits(em_compiler *compiler, em_branch branch, json_t *value) {
    const em_string text = em_json_string(value);
    if (text.data) {
        const em_form string = em_string_form(compiler, branch.parts);
        const size_t characters = em_count_characters(text);
        // The parser would take the prefix for markup, wherever it stands.
        return characters >= (size_t)string.least && characters <= (size_t)string.most &&
               !em_holds(text, EM_TAG_PREFIX);
    }
    em_fixed number;
    const em_number_range range = em_number_form(compiler, branch.parts, EM_TYPE_NUMBER).range;
    return !em_read_fixed(value, &number, &compiler->spelling) || em_range_overlaps(&range, number, number);
}

static emtri_status add_value(em_compiler *compiler, json_t *value) {
    em_buffer text = {0};
    if (compiler->syntax == EM_SYNTAX_MARKUP && em_json_string(value).data)
        em_buffer_append(&text, em_json_string(value));
    else
        em_json_write(&text, value);
    emtri_status status = em_buffer_status(&text, compiler->error);
    if (status == EMTRI_OK)
        status = em_grammar_add_word(compiler->grammar, (em_word){.text = em_buffer_string(&text)}, compiler->error);
    em_buffer_free(&text);
    return status;
}

// `branch.types` are those wanted in this form.
static emtri_status add_if_allowed(em_compiler *compiler, em_branch branch, json_t *value) {
    EM_TRY(em_spend(compiler, 1 + (size_t)branch.parts.count + json_string_length(value) / EM_STEPS_PER_WORK));
    bool is_allowed = (em_exact_type_of(value) & branch.types) && is_within_limits(compiler, branch, value);
    const json_t *source = list_of(compiler, branch);
    for (int i = 0; is_allowed && i < branch.parts.count; i++) {
        const json_t *part = em_part(compiler, branch.parts, i);
        if (json_is_array(part) && part != source) {
            EM_TRY(em_spend(compiler, json_array_size(part) / EM_STEPS_PER_WORK));
            is_allowed = has_value(part, value);
        }
    }
    return is_allowed ? add_value(compiler, value) : EMTRI_OK;
}

static emtri_status add_words_form(em_compiler *compiler, em_branch branch, unsigned types, em_form_kind kind) {
    em_grammar *grammar = compiler->grammar;
    const size_t first = grammar->words.count;
    const json_t *list = list_of(compiler, branch);
    json_t *const unlisted[] = {json_null(), json_true(), json_false()};
    branch.types &= types;
    for (size_t i = 0; branch.types && i < (list ? json_array_size(list) : EM_COUNT(unlisted)); i++)
        EM_TRY(add_if_allowed(compiler, branch, list ? json_array_get(list, i) : unlisted[i]));
    const em_form form = {.kind = kind, .words = em_span_between(first, grammar->words.count)};
    em_sort_words(grammar->words.items, form.words);
    return form.words.count > 0 ? EM_LIST_ADD(grammar->forms, form, compiler->error) : EMTRI_OK;
}

emtri_status em_build_literals(em_compiler *compiler, em_branch branch) {
    EM_TRY(add_words_form(compiler, branch, EM_TYPE_STRING, EM_FORM_LISTED_STRINGS));
    EM_TRY(add_words_form(compiler, branch, EM_TYPE_NULL | EM_TYPE_BOOLEAN | EM_TYPE_NUMBER, EM_FORM_LITERALS));
    if (compiler->syntax == EM_SYNTAX_MARKUP)
        EM_TRY(add_words_form(compiler, branch, EM_TYPE_NULL, EM_FORM_BLANK));
    return EMTRI_OK;
}
