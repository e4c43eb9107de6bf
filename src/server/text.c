#include "text.h"

#include "emtri.h"

#include <stdlib.h>

// Our numbers are floats and timings, and more digits would show 0.95 as 0.949999988.
enum { JSON_FLAGS = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(7) };

bool em_text_open(em_text *text) {
    *text = (em_text){0};
    text->file = open_memstream(&text->data, &text->length);
    return text->file != NULL;
}

bool em_text_sync(em_text *text) {
    if (text->file)
        text->failed |= fflush(text->file) != 0 || ferror(text->file);
    return !text->failed;
}

bool em_text_close(em_text *text) {
    em_text_sync(text);
    if (text->file)
        text->failed |= fclose(text->file) != 0 || !text->data;
    text->file = NULL;
    return !text->failed;
}

void em_text_free(em_text *text) {
    em_text_close(text);
    free(text->data);
    *text = (em_text){0};
}

static void dump(em_text *text, json_t *value, size_t flags) {
    text->failed |= json_dumpf(value, text->file, flags) != 0;
    json_decref(value);
}

void em_text_json(em_text *text, json_t *value) {
    dump(text, value, JSON_FLAGS);
}

void em_text_members(em_text *text, json_t *value) {
    dump(text, value, JSON_FLAGS | JSON_EMBED);
}

void em_text_event(em_text *text, json_t *value) {
    const char *name = json_string_value(json_object_get(value, "type"));
    if (name)
        fprintf(text->file, "event: %s\n", name);
    fputs("data: ", text->file);
    em_text_json(text, value);
    fputs("\n\n", text->file);
}

json_t *em_repaired_string(const char *bytes, size_t length) {
    char *text;
    if (emtri_repair_text(bytes, length, &text, &length, NULL) != EMTRI_OK)
        return NULL;
    json_t *string = json_stringn(text, length);
    emtri_free(text);
    return string;
}

json_t *em_byte_list(const char *bytes, size_t length) {
    json_t *list = json_array();
    for (size_t i = 0; i < length; i++)
        list = em_with_item(list, json_integer((unsigned char)bytes[i]));
    return list;
}

static json_t *kept_unless(bool failed, json_t *value) {
    if (failed)
        json_decref(value);
    return failed ? NULL : value;
}

json_t *em_with_members(json_t *object, json_t *members) {
    return kept_unless(json_object_update_new(object, members) != 0, object);
}

json_t *em_with_item(json_t *list, json_t *item) {
    return kept_unless(json_array_append_new(list, item) != 0, list);
}
