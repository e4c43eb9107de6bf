#include "text.h"

#include "emtri.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 256 };

// Our numbers are floats and timings, and more digits would show 0.95 as 0.949999988.
enum { JSON_FLAGS = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(7) };

static bool make_room(em_text *text, size_t length) {
    if (length <= text->capacity - text->length)
        return true;
    const size_t capacity = text->length + length + text->capacity + FIRST_CAPACITY;
    char *data = realloc(text->data, capacity);
    if (!data)
        return false;
    text->data = data;
    text->capacity = capacity;
    return true;
}

void em_text_add(em_text *text, const void *bytes, size_t length) {
    text->failed = text->failed || !make_room(text, length);
    if (text->failed || length == 0)
        return;
    memcpy(text->data + text->length, bytes, length);
    text->length += length;
}

void em_text_put(em_text *text, const char *string) {
    em_text_add(text, string, strlen(string));
}

void em_text_format(em_text *text, const char *format, ...) {
    char piece[256];
    va_list values;
    va_start(values, format);
    const size_t length = vsnprintf(piece, sizeof piece, format, values);
    va_end(values);
    text->failed |= length >= sizeof piece;
    em_text_add(text, piece, length);
}

const char *em_text_bytes(const em_text *text) {
    return text->data ? text->data : "";
}

json_t *em_text_string(const em_text *text) {
    return text->failed ? NULL : json_stringn(em_text_bytes(text), text->length);
}

void em_text_free(em_text *text) {
    free(text->data);
    *text = (em_text){0};
}

static int add_dumped(const char *bytes, size_t length, void *text) {
    em_text_add(text, bytes, length);
    return 0;
}

static void dump(em_text *text, json_t *value, size_t flags) {
    if (json_dump_callback(value, add_dumped, text, flags) != 0)
        text->failed = true;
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
        em_text_format(text, "event: %s\n", name);
    em_text_put(text, "data: ");
    em_text_json(text, value);
    em_text_put(text, "\n\n");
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
