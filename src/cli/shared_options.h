// The options that several commands have, and opening what they name.
#pragma once

#include "emtri.h"
#include "options.h"

extern const em_option em_file_options[];     // -m, --chat-template-file, --override-kv
extern const em_option em_part_options[];     // --indexer, --dense-attention, --mmproj and the sizes of pictures
extern const em_option em_engine_options[];   // -t, -c, -ub, the cache types, --exact, and where the model goes
extern const em_option em_sampling_options[]; // --temp and the like, --reasoning-budget
extern const em_option em_draft_options[];    // --draft, --draft-max

// Drafts are used only by a command that has their options among its tables.
void em_offer_drafts(const em_option *const *tables);
// As the engine's and the files' options have them.
int em_chosen_draft_tokens(void);
void em_choose_draft_file(emtri_file_options *options);

// What the options came to. The engine's observer is the console.
emtri_engine_options em_chosen_engine(void);
// For a command that knows how long its sequence gets: unless -c says otherwise, that is the context.
emtri_engine_options em_chosen_engine_for(int tokens);
// Its `sampling` points to static storage.
emtri_reply_options em_chosen_reply(void);
// Whether --reasoning-budget is 0, which as in llama.cpp turns thinking off.
bool em_chose_no_reasoning(void);

// These report a failure and give an exit status.
int em_open_model(emtri_model **model);
// For a command that takes no pictures, so that no room is kept for a tower.
int em_open_text_model(emtri_model **model);
// Another model, with the same --indexer and --dense-attention.
int em_open_second_model(emtri_model **model, const char *path);
int em_open_vocabulary(emtri_vocabulary **vocabulary);
// So that a wrong sampling option is refused before the weights load.
int em_check_sampling(const emtri_model *model);

// Says what someone who is about to talk to the model must know: that it is the toy, or that it lacks indexers.
void em_introduce_model(const emtri_model *model);

// Call it before parsing.
void em_set_default_options(void);
