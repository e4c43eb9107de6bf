// The list of children, with a hash table of their names, so that a mask costs no more in an object of many members.
// Children come and go as on a stack, and so does each bucket's chain.
#include "chat/grammar/cursor.h"

#include <xxhash.h>

static int bucket_of(const em_value *parent, em_string name) {
    return (int)(XXH3_64bits_withSeed(name.data, name.length, (uint64_t)parent->first_child) % EM_NAME_BUCKETS);
}

bool em_add_child(em_matcher *matcher, const em_cursor *cursor, bool may_be_member) {
    em_child child = {.parent = cursor->value, .name = cursor->text, .bucket = EM_NO_BUCKET};
    if (may_be_member) {
        child.bucket = bucket_of(&child.parent, em_output_at(matcher, child.name));
        child.earlier = matcher->latest_in_bucket[child.bucket];
    }
    if (EM_LIST_ADD(matcher->children, child, NULL) != EMTRI_OK)
        return false;
    if (may_be_member)
        matcher->latest_in_bucket[child.bucket] = (int)matcher->children.count - 1;
    return true;
}

void em_keep_children(em_matcher *matcher, int count) {
    while (matcher->children.count > (size_t)count) {
        const em_child *dropped = &matcher->children.items[--matcher->children.count];
        if (dropped->bucket != EM_NO_BUCKET)
            matcher->latest_in_bucket[dropped->bucket] = dropped->earlier;
    }
}

bool em_is_name_taken(const em_matcher *matcher, const em_cursor *cursor, em_string name) {
    const em_value *object = &cursor->value;
    const em_child *children = matcher->children.items;
    int at = object->children > 0 ? matcher->latest_in_bucket[bucket_of(object, name)] : EM_NO_CHILD;
    for (; at >= object->first_child; at = children[at].earlier)
        if (children[at].parent.first_child == object->first_child &&
            em_strings_equal(em_output_at(matcher, children[at].name), name))
            return true;
    return false;
}
