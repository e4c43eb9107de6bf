#include "chat/grammar/tool_rules.h"

#include <stdio.h>

bool em_is_strict(const json_t *tool) {
    return json_is_true(json_object_get(tool, "strict"));
}

static emtri_status compile_arguments(em_grammar *grammar, const json_t *tool, em_string name, int *rule,
                                      emtri_error *error) {
    json_t *given = em_json_member(tool, "parameters");
    json_t *schema = given ? json_incref(given) : json_pack("{sb}", "additionalProperties", false);
    if (!schema)
        return EM_OUT_OF_MEMORY(error);
    char what[256];
    snprintf(what, sizeof what, "the schema of the tool \"%.*s\"", EM_SHOW(name));
    const emtri_status status = em_grammar_add(grammar, schema, EM_SYNTAX_MARKUP, what, rule, error);
    json_decref(schema);
    return status;
}

static emtri_status add_tool(em_grammar *grammar, const json_t *tool, em_string name, em_enforcement enforcement,
                             emtri_error *error) {
    int rule = EM_NO_RULE;
    if (em_is_strict(tool) || enforcement.is_forced) {
        const emtri_status status = compile_arguments(grammar, tool, name, &rule, error);
        if (status == EMTRI_ERROR_ARGUMENT && (enforcement.refuses_nothing || !em_is_strict(tool)))
            rule = EM_NO_RULE;
        else
            EM_TRY(status);
    }
    if (json_object_setn_new_nocheck(grammar->rule_by_tool, name.data, name.length, json_integer(rule)) != 0)
        return EM_OUT_OF_MEMORY(error);
    return EMTRI_OK;
}

emtri_status em_grammar_add_tools(em_grammar *grammar, const json_t *tools, em_enforcement enforcement,
                                  emtri_error *error) {
    grammar->rule_by_tool = json_object();
    if (!grammar->rule_by_tool)
        return EM_OUT_OF_MEMORY(error);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        const em_string name = em_json_string(json_object_get(tool, "name"));
        const bool is_wanted = !enforcement.only_name || em_string_is(name, enforcement.only_name);
        if (is_wanted && em_fits_in_tag(name) && !json_object_getn(grammar->rule_by_tool, name.data, name.length))
            EM_TRY(add_tool(grammar, tool, name, enforcement, error));
    }
    return EMTRI_OK;
}

int em_rule_of_tool(const em_grammar *grammar, em_string name) {
    const json_t *rule = grammar ? json_object_getn(grammar->rule_by_tool, name.data, name.length) : NULL;
    return rule ? (int)json_integer_value(rule) : EM_NO_RULE;
}
