// A conversation that goes on across a restart of the service, while memory runs out, the disk fills or it is killed.
#include "base/private_file.h"
#include "chat/turn_record.h"
#include "engine/serving/page_file.h"
#include "faults/faults.h"
#include "support/cache_folder.h"
#include "support/check.h"
#include "support/test_job.h"
#include "support/text_samples.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REPLY_TOKENS = 12 };

// It takes no allocation, since those of the test would be struck too.
typedef struct {
    char text[16 * REPLY_TOKENS];
    emtri_reply_summary summary;
} answer;

static emtri_model *model;
static emtri_vocabulary *vocabulary;
// The second has the first one's answer without its reasoning, so only a remembered turn gives the same tokens.
static emtri_conversation *opening, *sequel;
static answer first_answer, recalled_answer, rendered_answer;
static int failures_allowed;

// One fault explains one failure, after which the call is made again.
static bool succeeded(emtri_status status, const emtri_error *error) {
    if (status != EMTRI_OK && (failures_allowed-- <= 0 || status != EMTRI_ERROR_MEMORY || !error->message[0]))
        fail_msg("status %d: %s", status, error->message);
    return status == EMTRI_OK;
}

static emtri_service_options options_with(const char *folder) {
    return (emtri_service_options){.engine = {.threads = 1, .context = 1024, .step_rows = 64, .exact = true},
                                   .cache_dir = folder};
}

static emtri_service *start(const char *folder) {
    const emtri_service_options options = options_with(folder);
    emtri_error error = {0};
    emtri_service *service;
    while (!succeeded(emtri_service_create(&service, model, vocabulary, &options, &error), &error))
        continue;
    return service;
}

static emtri_status try_asking(emtri_service *service, const emtri_conversation *conversation, answer *out,
                               emtri_error *error) {
    emtri_sampling sampling = emtri_sampling_defaults();
    sampling.seed = 1;
    const emtri_reply_options options = {.sampling = &sampling,
                                         .max_tokens = REPLY_TOKENS,
                                         .reasoning_budget = 5,
                                         .ignore_end = true,
                                         .cache_scope = "key"};
    *out = (answer){0};
    emtri_stream *stream;
    emtri_status status = emtri_service_chat(service, conversation, &options, &stream, NULL, error);
    const emtri_event *event;
    while (status == EMTRI_OK && (status = emtri_stream_next(stream, INFINITY, &event, error)) == EMTRI_OK) {
        if (event->kind == EMTRI_EVENT_TEXT)
            snprintf(out->text + strlen(out->text), sizeof out->text - strlen(out->text), "%s", event->text);
        if (event->kind == EMTRI_EVENT_DONE) {
            out->summary = *event->summary;
            break;
        }
    }
    emtri_stream_close(stream);
    return status;
}

static answer ask(emtri_service *service, const emtri_conversation *conversation) {
    emtri_error error = {0};
    answer heard;
    while (!succeeded(try_asking(service, conversation, &heard, &error), &error))
        continue;
    return heard;
}

static answer ask_once(const char *folder, const emtri_conversation *conversation) {
    emtri_service *service = start(folder);
    const answer heard = ask(service, conversation);
    emtri_service_free(service);
    return heard;
}

static void assert_same(const answer *got, const answer *wanted) {
    assert_string_equal(got->text, wanted->text);
    assert_int_equal(got->summary.prompt_tokens, wanted->summary.prompt_tokens);
    assert_int_equal(got->summary.generated_tokens, REPLY_TOKENS);
}

static int open_model(void **state) {
    (void)state;
    emtri_error error;
    // Fewer pages to move.
    const char *overrides[] = {"minimax-m3.attention.indexer.block_size=int:64"};
    const emtri_file_options options = {.overrides = overrides, .override_count = 1};
    assert_ok(emtri_model_open(&model, random_model_path(0), &options, &error));
    assert_ok(emtri_vocabulary_open(&vocabulary, random_model_path(0), NULL, &error));
    static const char body[] =
        "{'messages':[{'role':'root','content':'R'},{'role':'system','content':'S'}],'thinking':true}";
    opening = parse_request(body);
    sequel = parse_request(body);
    return 0;
}

static int learn_answers(void **state) {
    emtri_error error;
    open_model(state);
    emtri_service *service = start(NULL);
    first_answer = ask(service, opening);
    assert_ok(
        emtri_conversation_add(sequel, EMTRI_ROLE_ASSISTANT, first_answer.text, strlen(first_answer.text), &error));
    recalled_answer = ask(service, sequel);
    emtri_service_free(service);
    rendered_answer = ask_once(NULL, sequel);
    assert_int_not_equal(recalled_answer.summary.prompt_tokens, rendered_answer.summary.prompt_tokens);
    return 0;
}

static int close_model(void **state) {
    (void)state;
    emtri_conversation_free(opening);
    emtri_conversation_free(sequel);
    emtri_vocabulary_close(vocabulary);
    emtri_model_close(model);
    return 0;
}

// Losing the turn is a miss. True if nothing at all was lost.
static bool check_sequel(answer heard) {
    const bool recalled = heard.summary.prompt_tokens == recalled_answer.summary.prompt_tokens;
    assert_same(&heard, recalled ? &recalled_answer : &rendered_answer);
    return recalled && heard.summary.reused_tokens >= recalled_answer.summary.reused_tokens;
}

static bool check_conversation(const char *folder) {
    const answer heard = ask_once(folder, opening);
    assert_same(&heard, &first_answer);
    return check_sequel(ask_once(folder, sequel));
}

static void assert_no_drafts(const char *folder) {
    assert_int_equal(count_files(folder, ""),
                     count_files(folder, EM_PAGE_FILE_SUFFIX) + count_files(folder, EM_TURN_FILE_SUFFIX));
}

// Leaves only the opening prompt's full pages, which saves most of the time of a round.
static void delete_the_turn(const char *folder) {
    emtri_error error;
    char **paths;
    int count;
    assert_ok(em_list_folder(folder, "", &paths, &count, &error));
    for (int i = 0; i < count; i++) {
        em_page_file head = {0};
        em_file_facts facts;
        assert_true(em_private_read(paths[i], &head, sizeof head, &facts));
        if (!em_page_file_is_known(&head) || head.block >= first_answer.summary.prompt_tokens / head.block_tokens)
            assert_int_equal(remove(paths[i]), 0);
        free(paths[i]);
    }
    free(paths);
}

static void sweep_the_start(const char *folder) {
    do {
        failures_allowed = 1;
        arm_fault(FAULT_MEMORY);
        emtri_service_free(start(folder));
    } while (disarm_fault());
}

static void sweep_requests(const char *folder) {
    emtri_service *service = start(folder);
    do {
        failures_allowed = 1;
        arm_fault(FAULT_MEMORY);
        const answer heard = ask(service, opening);
        assert_same(&heard, &first_answer);
        check_sequel(ask(service, sequel));
    } while (disarm_fault());
    emtri_service_free(service);
}

// The two cheaper sweeps leave few sites for the rounds that restart.
static void each_allocation_fails(void **state) {
    assert_true(check_conversation(*state));
    sweep_the_start(*state);
    sweep_requests(*state);
    for (bool struck = true; struck;) {
        delete_the_turn(*state);
        failures_allowed = 1;
        arm_fault(FAULT_MEMORY);
        const bool all_hit = check_conversation(*state);
        struck = disarm_fault();
        assert_true(struck || (all_hit && failures_allowed == 1));
        assert_no_drafts(*state);
    }
    failures_allowed = 0;
}

static void each_allocation_for_a_picture_fails(void **state) {
    (void)state;
    emtri_model *seeing = random_model_open_seeing(0, 0);
    em_visual *picture = random_visual(2, 1, 1);
    const emtri_service_options options = options_with(NULL);
    emtri_error error = {0};
    em_scheduler *scheduler;
    assert_ok(em_scheduler_create(&scheduler, seeing, &options, &error));
    for (int round = 0, struck = true; struck; round++) {
        test_job *job = test_job_fresh(5, round, 1);
        test_job_show(job, picture, 1);
        const em_job_callbacks callbacks = test_job_callbacks(job);
        const em_model_prompt prompt = test_job_prompt(job);
        failures_allowed = 1;
        arm_fault(FAULT_MEMORY);
        while (!succeeded(em_scheduler_submit(scheduler, &prompt, &callbacks, &job->handle, &error), &error))
            continue;
        test_job_await(job, scheduler);
        struck = disarm_fault();
        if (succeeded(job->status, &job->error))
            assert_like_cold_run(job, 0);
        free(job);
    }
    failures_allowed = 0;
    em_scheduler_free(scheduler);
    assert_int_equal(picture->owners, 1);
    em_visual_release(picture);
    emtri_model_close(seeing);
}

static void the_disk_fills_at_each_write(void **state) {
    for (bool struck = true; struck; delete_the_turn(*state)) {
        arm_fault(FAULT_FULL_DISK);
        const bool all_hit = check_conversation(*state);
        struck = disarm_fault();
        assert_true(struck || all_hit);
        assert_no_drafts(*state);
        assert_true(check_conversation(*state));
    }
}

// ---- In a process of its own, which never frees the service ----

static int serve_until_saved(const char *folder) {
    open_model(NULL);
    emtri_service *service = start(folder);
    const int held = ask(service, opening).summary.prompt_tokens + REPLY_TOKENS - 1;
    while (emtri_service_read_stats(service, NULL, 0).disk_tokens < held ||
           count_files(folder, EM_TURN_FILE_SUFFIX) == 0)
        usleep(1000);
    _exit(0);
}

static bool is_killed(const char *folder, const char *ledger) {
    const pid_t child = fork();
    if (child == 0) {
        setenv("EMTRI_FAULT", "kill", true);
        setenv("EMTRI_FAULT_LEDGER", ledger, true);
        execl("/proc/self/exe", "faults_service", folder, NULL);
        _exit(1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    return status != 0;
}

static void the_process_is_killed_at_each_write(void **state) {
    const char *folder = *state;
    char ledger[PATH_MAX];
    snprintf(ledger, sizeof ledger, "%s.ledger", folder);
    int kills = 0;
    for (bool killed = true; killed; kills += killed) {
        killed = is_killed(folder, ledger);
        assert_true(check_sequel(ask_once(folder, sequel)) || killed);
        assert_no_drafts(folder);
        assert_true(check_conversation(folder));
        delete_the_turn(folder);
    }
    // The writing and the renaming, of a page and of a turn.
    assert_true(kills >= 4);
}

int main(int argc, char **argv) {
    // Hundreds of tiny engines would spend their time in loading the plugins of hwloc.
    setenv("HWLOC_PLUGINS_PATH", "", true);
    if (argc == 2)
        return serve_until_saved(argv[1]);
    const struct CMUnitTest tests[] = {
        cache_folder_test(each_allocation_fails),
        cmocka_unit_test(each_allocation_for_a_picture_fails),
        cache_folder_test(the_disk_fills_at_each_write),
        cache_folder_test(the_process_is_killed_at_each_write),
    };
    return cmocka_run_group_tests(tests, learn_answers, close_model);
}
