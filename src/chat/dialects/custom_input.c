// The free text of a custom tool's call.
#include "chat/dialects/fields.h"
#include "emtri.h"

emtri_status emtri_custom_input(const char *arguments, size_t length, char **input, size_t *input_length,
                                emtri_error *error) {
    *input = NULL;
    const em_string written = {arguments, length};
    json_t *parsed = NULL;
    const emtri_status parsing = em_json_parse(&parsed, written, "the arguments", error);
    if (parsing == EMTRI_ERROR_MEMORY)
        return parsing;
    em_string text = em_json_string(em_json_member(parsed, EMTRI_CUSTOM_INPUT));
    if (!text.data)
        text = written;
    const emtri_status status = emtri_repair_text(text.data, text.length, input, input_length, error);
    json_decref(parsed);
    return status;
}
