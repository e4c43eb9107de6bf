#include "engine/serving/tree.h"

#include "base/util.h"

// Where another item lies as seen from `from`.
static em_side side_of(const em_tree *tree, const em_tree_link *item, const em_tree_link *from) {
    const int order = tree->compare(item, from);
    const bool before = order ? order < 0 : (uintptr_t)item < (uintptr_t)from;
    return before ? EM_BEFORE : EM_AFTER;
}

static em_side opposite(em_side side) {
    return side == EM_BEFORE ? EM_AFTER : EM_BEFORE;
}

void em_tree_insert(em_tree *tree, em_tree_link *item) {
    item->rank = em_random_next(&tree->random);
    em_tree_link **place = &tree->root;
    while (*place && (*place)->rank > item->rank)
        place = &(*place)->sides[side_of(tree, item, *place)];

    // What was in that place is split into the item's two sides.
    em_tree_link **ends[] = {&item->sides[EM_BEFORE], &item->sides[EM_AFTER]};
    for (em_tree_link *rest = *place; rest;) {
        const em_side side = side_of(tree, rest, item);
        *ends[side] = rest;
        ends[side] = &rest->sides[opposite(side)];
        rest = *ends[side];
    }
    *ends[EM_BEFORE] = *ends[EM_AFTER] = NULL;
    *place = item;
}

void em_tree_remove(em_tree *tree, em_tree_link *item) {
    em_tree_link **place = &tree->root;
    while (*place != item)
        place = &(*place)->sides[side_of(tree, item, *place)];

    // Its two sides are zipped together.
    em_tree_link *rests[] = {item->sides[EM_BEFORE], item->sides[EM_AFTER]};
    while (rests[EM_BEFORE] && rests[EM_AFTER]) {
        const em_side side = rests[EM_BEFORE]->rank > rests[EM_AFTER]->rank ? EM_BEFORE : EM_AFTER;
        *place = rests[side];
        place = &rests[side]->sides[opposite(side)];
        rests[side] = *place;
    }
    *place = rests[EM_BEFORE] ? rests[EM_BEFORE] : rests[EM_AFTER];
}

em_tree_link *em_tree_first(const em_tree *tree) {
    em_tree_link *first = tree->root;
    while (first && first->sides[EM_BEFORE])
        first = first->sides[EM_BEFORE];
    return first;
}

em_tree_link *em_tree_neighbour(const em_tree *tree, const em_tree_link *probe, em_side side) {
    em_tree_link *nearest = NULL;
    for (em_tree_link *at = tree->root; at;) {
        if (at != probe && side_of(tree, at, probe) == side) {
            nearest = at;
            at = at->sides[opposite(side)];
        } else {
            at = at->sides[side];
        }
    }
    return nearest;
}
