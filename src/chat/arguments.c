#include "chat/arguments.h"

#include "base/scan.h"
#include "chat/element_text.h"
#include "chat/grammar/guide.h"
#include "chat/markers.h"
#include "chat/shape.h"

#include <stdlib.h>

enum {
    // With JSON in an element's text it stays below EM_JSON_MAX_DEPTH, so that a request can bring the arguments back.
    MAX_ELEMENT_DEPTH = 128,
    MAX_UNTYPED_LITERAL_BYTES = 64, // longer text without a schema is a string
    CONTAINERS = EM_TYPE_ARRAY | EM_TYPE_OBJECT,
};

typedef enum {
    FORM_TEXT,   // no child has come, and nothing is written
    FORM_STRING, // its text is written as it comes
    FORM_ARRAY,
    FORM_OBJECT,
    FORM_UNDECIDED, // its only child is an `item`, and what follows tells an entry from a member of that name
} element_form;

typedef struct {
    em_buffer name;
    em_shape shape;
    unsigned types;
    bool takes_any_string;
    element_form form;
    size_t children;
    size_t start;    // where an undecided one begins in `json`
    bool is_settled; // `types` is the guide's last word
    bool is_wrapped; // a member amid an array's entries, written as an object of its own
} element;

struct em_arguments {
    em_schema_source source;
    em_guide *guide;                 // or NULL. While it can follow, it overrules the shapes.
    element open[MAX_ELEMENT_DEPTH]; // the call's own comes first
    int depth;
    int undecided;  // while any element is, `json` is held back
    em_buffer text; // since the last tag
    bool has_text;  // it is not blank
    em_buffer json;
    bool taken; // `json` was handed out
    bool failed;
};

static element *innermost(em_arguments *arguments) {
    return &arguments->open[arguments->depth - 1];
}

static em_buffer *output(em_arguments *arguments) {
    if (arguments->taken)
        em_buffer_clear(&arguments->json);
    arguments->taken = false;
    return &arguments->json;
}

static void put(em_arguments *arguments, const char *text) {
    em_buffer_append_text(output(arguments), text);
}

static void clear_text(em_arguments *arguments) {
    em_buffer_clear(&arguments->text);
    arguments->has_text = false;
}

static void push(em_arguments *arguments, em_string name, em_shape shape) {
    element *added = &arguments->open[arguments->depth++];
    *added = (element){.shape = shape,
                       .types = em_shape_types(&shape),
                       .takes_any_string = em_shape_names(&shape, EM_TYPE_STRING, NULL)};
    em_buffer_append(&added->name, name);
    arguments->failed |= added->name.failed;
    clear_text(arguments);
}

static void pop(em_arguments *arguments) {
    em_buffer_free(&innermost(arguments)->name);
    em_shape_free(&innermost(arguments)->shape);
    arguments->depth--;
    clear_text(arguments);
}

em_arguments *em_arguments_create(json_t *schema, const em_grammar *grammar, int rule) {
    em_arguments *arguments = calloc(1, sizeof *arguments);
    if (!arguments)
        return NULL;
    arguments->source.root = schema;
    if (rule != EM_NO_RULE) {
        arguments->guide = em_guide_create(grammar, rule);
        arguments->failed = !arguments->guide;
    }
    push(arguments, em_string_of(""), em_shape_of_root(&arguments->source));
    // Whatever the schema says.
    arguments->open[0].types = EM_TYPE_OBJECT;
    arguments->open[0].takes_any_string = false;
    return arguments;
}

void em_arguments_free(em_arguments *arguments) {
    if (!arguments)
        return;
    while (arguments->depth > 0)
        pop(arguments);
    em_guide_free(arguments->guide);
    em_schema_source_free(&arguments->source);
    em_buffer_free(&arguments->text);
    em_buffer_free(&arguments->json);
    free(arguments);
}

em_string em_arguments_take(em_arguments *arguments) {
    if (arguments->undecided > 0 || em_arguments_out_of_memory(arguments))
        return em_string_of("");
    const em_string json = em_buffer_string(output(arguments));
    arguments->taken = true;
    return json;
}

bool em_arguments_out_of_memory(const em_arguments *arguments) {
    return arguments->failed || arguments->source.failed || arguments->text.failed || arguments->json.failed ||
           em_guide_out_of_memory(arguments->guide);
}

// ---- Text ----

void em_arguments_add_text(em_arguments *arguments, em_string text) {
    element *current = innermost(arguments);
    em_guide_add_text(arguments->guide, text);
    em_buffer_append(&arguments->text, text);
    arguments->has_text |= em_trim(text).length > 0;
    const bool is_string =
        current->takes_any_string || (current->types == 0 && arguments->text.length > MAX_UNTYPED_LITERAL_BYTES);
    // Blank text may yet turn out to be the layout before a child.
    if (current->form == FORM_TEXT && is_string && arguments->has_text) {
        current->form = FORM_STRING;
        put(arguments, "\"");
        text = em_buffer_string(&arguments->text);
    }
    if (current->form == FORM_STRING)
        em_json_write_escaped(output(arguments), text);
}

// What the text of an element without children stands for, or NULL if it stays `string`.
static json_t *typed_value(em_arguments *arguments, const json_t *string) {
    const element *leaf = innermost(arguments);
    const em_string text = em_buffer_string(&arguments->text);
    const bool is_string = leaf->form == FORM_STRING || leaf->types == EM_TYPE_STRING ||
                           (!leaf->is_settled && em_shape_names(&leaf->shape, EM_TYPE_STRING, string));
    json_t *value = NULL;
    if (arguments->depth == 1)
        arguments->failed |= !em_read_call_text(&value, text);
    else if (!is_string)
        arguments->failed |= !em_read_element_text(&value, text, leaf->types);
    return value;
}

// Writes what is left of it. The caller owns the value, which is NULL if memory has run out.
static json_t *end_leaf(em_arguments *arguments) {
    const em_string text = em_buffer_string(&arguments->text);
    json_t *value = json_stringn_nocheck(text.data, text.length);
    json_t *typed = typed_value(arguments, value);
    if (typed) {
        json_decref(value);
        value = typed;
    }
    arguments->failed |= !value;
    if (innermost(arguments)->form == FORM_STRING)
        put(arguments, "\"");
    else
        em_json_write(output(arguments), value);
    return value;
}

// ---- Elements ----

static bool is_leaf(const element *candidate) {
    return candidate->form == FORM_TEXT || candidate->form == FORM_STRING;
}

static void decide(em_arguments *arguments, element *container, element_form form) {
    const em_string opening = em_string_of(form == FORM_ARRAY ? "[" : "{\"item\": ");
    em_buffer *json = output(arguments);
    const size_t held_bytes = json->length - container->start;
    em_buffer_append(json, opening);
    if (!json->failed) {
        memmove(json->data + container->start + opening.length, json->data + container->start, held_bytes);
        memcpy(json->data + container->start, opening.data, opening.length);
    }
    container->form = form;
    arguments->undecided--;
}

static void begin_container(em_arguments *arguments, element *container, bool first_is_item) {
    const unsigned types = container->types & CONTAINERS;
    if (!first_is_item || types == EM_TYPE_OBJECT) {
        container->form = FORM_OBJECT;
        put(arguments, "{");
    } else if (types == EM_TYPE_ARRAY) {
        container->form = FORM_ARRAY;
        put(arguments, "[");
    } else {
        container->form = FORM_UNDECIDED;
        container->start = output(arguments)->length;
        arguments->undecided++;
    }
}

// Of the parent's latest child.
static em_place place_in(const element *parent, em_string name) {
    const unsigned types = parent->form == FORM_ARRAY ? EM_TYPE_ARRAY : EM_TYPE_OBJECT;
    return (em_place){parent->form == FORM_UNDECIDED ? CONTAINERS : types, name, parent->children - 1};
}

static void begin_member(em_arguments *arguments, em_string name) {
    put(arguments, "\"");
    em_json_write_escaped(output(arguments), name);
    put(arguments, "\": ");
}

static bool open_element(em_arguments *arguments, em_string name) {
    if (arguments->depth == MAX_ELEMENT_DEPTH)
        return false;
    element *parent = innermost(arguments);
    const bool is_item = em_string_is(name, "item");
    em_guided_start start;
    const bool is_guided = em_guide_open(arguments->guide, name, &start);
    if (is_guided)
        parent->types = start.parent_types;
    if (parent->form == FORM_TEXT)
        begin_container(arguments, parent, is_item);
    else if (parent->form == FORM_UNDECIDED)
        decide(arguments, parent, is_item ? FORM_ARRAY : FORM_OBJECT);
    const bool is_wrapped = parent->form == FORM_ARRAY && !is_item;
    put(arguments, parent->children++ > 0 ? ", " : "");
    put(arguments, is_wrapped ? "{" : "");
    if (parent->form == FORM_OBJECT || is_wrapped)
        begin_member(arguments, name);
    push(arguments, name,
         is_wrapped ? (em_shape){0} : em_shape_of_child(&arguments->source, &parent->shape, place_in(parent, name)));
    innermost(arguments)->is_wrapped = is_wrapped;
    if (is_guided) {
        innermost(arguments)->types = start.types;
        innermost(arguments)->takes_any_string = start.takes_any_string;
    }
    return true;
}

// Decides what is still open about an element that ends, and supplies the members that were left out for null.
static void settle(em_arguments *arguments, element *closed) {
    em_guided_end end;
    closed->is_settled = em_guide_close(arguments->guide, &end);
    if (closed->is_settled)
        closed->types = end.types;
    if (closed->form == FORM_UNDECIDED)
        decide(arguments, closed, end.types == EM_TYPE_OBJECT ? FORM_OBJECT : FORM_ARRAY);
    if (end.nulls && closed->form == FORM_TEXT)
        begin_container(arguments, closed, false);
    for (void *at = json_object_iter(end.nulls); at; at = json_object_iter_next(end.nulls, at)) {
        put(arguments, closed->children++ > 0 ? ", " : "");
        begin_member(arguments, em_json_key(at));
        put(arguments, "null");
    }
    json_decref(end.nulls);
}

static void close_element(em_arguments *arguments) {
    element *closed = innermost(arguments);
    settle(arguments, closed);
    json_t *value = NULL;
    em_type type = closed->form == FORM_ARRAY ? EM_TYPE_ARRAY : EM_TYPE_OBJECT;
    if (is_leaf(closed)) {
        value = end_leaf(arguments);
        type = em_type_of(value);
    } else {
        put(arguments, type == EM_TYPE_ARRAY ? "]" : "}");
    }
    put(arguments, closed->is_wrapped ? "}" : "");
    if (arguments->depth > 1) {
        element *parent = closed - 1;
        em_shape_narrow(&arguments->source, &parent->shape, place_in(parent, em_buffer_string(&closed->name)), type,
                        type & CONTAINERS ? NULL : value);
    }
    json_decref(value);
    pop(arguments);
}

// Elements that the model left open close with their parent.
static void close_to_depth(em_arguments *arguments, int depth) {
    while (arguments->depth > depth)
        close_element(arguments);
}

void em_arguments_end(em_arguments *arguments) {
    close_to_depth(arguments, 0);
}

// ---- Tags ----

static bool is_closer(em_string tag) {
    return tag.length > 0 && tag.data[0] == '/';
}

// The place in `open` of the element that the tag closes, or 0.
static int closed_by(const em_arguments *arguments, em_string tag) {
    for (int i = arguments->depth - 1; i > 0 && is_closer(tag); i--)
        if (em_strings_equal(em_buffer_string(&arguments->open[i].name), em_string_after(tag, 1)))
            return i;
    return 0;
}

bool em_arguments_expect(const em_arguments *arguments, em_string tag) {
    return closed_by(arguments, tag) > 0 || em_shape_has_member(&arguments->open[arguments->depth - 1].shape, tag);
}

bool em_arguments_tag_goes_on(const em_arguments *arguments, em_string text) {
    const element *current = &arguments->open[arguments->depth - 1];
    if (is_closer(text) && em_string_has_prefix(em_buffer_string(&current->name), em_string_after(text, 1)))
        return true;
    return !em_arguments_expect(arguments, (em_string){text.data, text.length - 1}) &&
           em_shape_has_member_beginning(&current->shape, text);
}

// Whether the innermost element holds a value that only lacks its closing tag.
static bool holds_value(em_arguments *arguments) {
    const element *current = innermost(arguments);
    const bool is_container = current->types != 0 && (current->types & ~(CONTAINERS | EM_TYPE_NULL)) == 0;
    return is_leaf(current) && arguments->has_text && !is_container;
}

// The text is a value whose opening tag is missing, and perhaps that tag's prefix too.
static bool recover_element(em_arguments *arguments, em_string name) {
    em_buffer value = arguments->text;
    arguments->text = (em_buffer){.failed = value.failed};
    const em_string prefix = em_string_of(EM_TAG_PREFIX);
    const em_string unindented = em_trim_start(em_buffer_string(&value));
    const bool opened = open_element(arguments, name);
    if (opened) {
        em_arguments_add_text(arguments, em_string_has_prefix(unindented, prefix)
                                             ? em_string_after(unindented, prefix.length)
                                             : em_buffer_string(&value));
        close_element(arguments);
    }
    em_buffer_free(&value);
    return opened;
}

// A name may begin with a slash, as a path does. It must be declared, or the key of a map that declares none.
static bool takes_slash_name(const element *parent, em_string name) {
    const bool may_be_object = parent->types == 0 || (parent->types & EM_TYPE_OBJECT);
    return em_shape_has_member(&parent->shape, name) ||
           (may_be_object && parent->form != FORM_ARRAY &&
            !em_shape_has_member_beginning(&parent->shape, em_string_of("")));
}

static bool add_unmatched_closer(em_arguments *arguments, em_string tag) {
    const element *current = innermost(arguments);
    if (!arguments->has_text && takes_slash_name(current, tag))
        return open_element(arguments, tag);
    const bool lost_opener =
        arguments->has_text && current->form != FORM_STRING &&
        em_string_has_prefix(em_trim_start(em_buffer_string(&arguments->text)), em_string_of(EM_TAG_PREFIX));
    if (is_leaf(current) && arguments->depth > 1 && !lost_opener)
        close_element(arguments); // its name is misspelt
    else if (arguments->has_text)
        return recover_element(arguments, em_string_after(tag, 1));
    return true;
}

bool em_arguments_add_tag(em_arguments *arguments, em_string tag) {
    const int closed = closed_by(arguments, tag);
    if (closed > 0) {
        close_to_depth(arguments, closed);
        return true;
    }
    if (is_closer(tag))
        return add_unmatched_closer(arguments, tag);
    if (holds_value(arguments))
        close_element(arguments);
    return open_element(arguments, tag);
}
