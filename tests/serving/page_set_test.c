// The ordered set of pages against a plain search, and its shape at the size of a million tokens.
#include "base/util.h"
#include "engine/serving/page_key.h"
#include "support/check.h"

#include <stdlib.h>

enum { PAGES = 60, LONGEST = 5 };

typedef struct {
    em_page_key key;
    int32_t tokens[LONGEST];
    bool present;
} page;

static void randomise(page *item, uint64_t *random) {
    item->key = (em_page_key){.before.low = em_random_next(random) % 3,
                              .tokens = item->tokens,
                              .count = 1 + (int)(em_random_next(random) % LONGEST)};
    for (int i = 0; i < LONGEST; i++)
        item->tokens[i] = (int32_t)(em_random_next(random) % 3);
}

static void the_best_match_is_always_found(void **state) {
    (void)state;
    uint64_t random = 1;
    page pages[PAGES] = {0};
    em_tree set = em_page_set();
    for (int round = 0; round < 20000; round++) {
        page *item = &pages[em_random_next(&random) % PAGES];
        if (item->present)
            em_tree_remove(&set, &item->key.link);
        randomise(item, &random);
        item->present = em_random_next(&random) % 2;
        if (item->present)
            em_tree_insert(&set, &item->key.link);

        int best = 0;
        for (const page *other = pages; other < pages + PAGES; other++)
            if (other->present && other != item)
                best = EM_MAX(best, em_page_common(&other->key, &item->key));
        const em_page_match match = em_page_set_match(&set, &item->key);
        assert_int_equal(match.count, best);
        assert_int_equal(match.page ? em_page_common(match.page, &item->key) : 0, best);
    }
}

static int height_of(const em_tree_link *link) {
    if (!link)
        return 0;
    const int before = height_of(link->sides[EM_BEFORE]);
    const int after = height_of(link->sides[EM_AFTER]);
    return 1 + EM_MAX(before, after);
}

static void pages_that_come_in_order_leave_it_shallow(void **state) {
    (void)state;
    enum { COUNT = 1 << 13 };
    const int32_t token = 0;
    em_page_key *keys = calloc(COUNT, sizeof *keys);
    assert_non_null(keys);
    em_tree set = em_page_set();
    for (int i = 0; i < COUNT; i++) {
        keys[i] = (em_page_key){.before.low = i, .tokens = &token, .count = 1};
        em_tree_insert(&set, &keys[i].link);
    }
    assert_in_range(height_of(set.root), 14, 50);
    for (int i = 0; i < COUNT; i++) {
        assert_ptr_equal(em_tree_first(&set), &keys[i].link);
        em_tree_remove(&set, &keys[i].link);
    }
    assert_null(set.root);
    free(keys);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_match_is_always_found),
        cmocka_unit_test(pages_that_come_in_order_leave_it_shallow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
