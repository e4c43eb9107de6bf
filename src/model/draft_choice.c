// Which draft goes with a model.
#include "model/draft_file.h"

#include "model/model.h"
#include "model/neighbours.h"

typedef struct {
    const emtri_model *model;
    em_draft_file **draft;
} choice;

static int merit(void *user, const char *path) {
    (void)user;
    const char *name = em_last_part(path);
    const bool has_word = strcasestr(name, "dspark") || strcasestr(name, "eagle3");
    return has_word && (em_has_extension(name, ".gguf") || em_is_folder(path)) ? 0 : -1;
}

static emtri_status try_file(void *user, const char *path, emtri_error *error) {
    const choice *self = user;
    return em_draft_file_open(self->draft, path, self->model, error);
}

emtri_status em_draft_file_choose(em_draft_file **draft, const emtri_model *model, const emtri_file_options *options,
                                  emtri_error *error) {
    *draft = NULL;
    if (options->no_draft_file)
        return EMTRI_OK;
    if (options->draft_path)
        return em_draft_file_open(draft, options->draft_path, model, error);
    em_search search = {merit, try_file, .user = &(choice){model, draft}};
    EM_TRY(em_search_near(&search, model->files.shards->file.path, error));
    if (*draft)
        (*draft)->was_found = true;
    else if (search.refused_one)
        em_warn_of_unused_draft(&options->observer, search.refusal.message);
    return EMTRI_OK;
}

void em_warn_of_unused_draft(const emtri_observer *observer, const char *cause) {
    em_warn(observer, "%s; going on without this draft (--draft lookup silences this)", cause);
}
