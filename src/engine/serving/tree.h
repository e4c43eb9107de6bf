// An ordered set whose links lie inside its items, so that it never allocates. It is a treap.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct em_tree_link {
    struct em_tree_link *sides[2];
    uint64_t rank;
} em_tree_link;

// Set `compare` and zero the rest. Items that compare equal are ordered by address.
typedef struct {
    int (*compare)(const em_tree_link *a, const em_tree_link *b);
    em_tree_link *root;
    uint64_t random;
} em_tree;

typedef enum { EM_BEFORE, EM_AFTER } em_side;

// The item whose `member` is `link`.
#define EM_ITEM_OF(link, type, member) ((type *)((char *)(link)-offsetof(type, member)))

// What an item is ordered by must not change while it is in the tree.
void em_tree_insert(em_tree *tree, em_tree_link *item);
void em_tree_remove(em_tree *tree, em_tree_link *item);

// Both give NULL if there is none. `probe` may be in the tree or not.
em_tree_link *em_tree_first(const em_tree *tree);
em_tree_link *em_tree_neighbour(const em_tree *tree, const em_tree_link *probe, em_side side);
