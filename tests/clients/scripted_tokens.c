// Linked around em_scheduler_submit, this lets another process choose each reply. Only the logits are replaced: the
// forward pass, the cache, the grammar, the sampler and the parser run as ever.
//
// For each job it connects to the Unix socket $EMTRI_SCRIPT_SOCKET, writes a line of the prompt's ids, and reads the
// reply's length and ids. When the job ends it writes how many tokens came from the cache.
#include "engine/serving/scheduler.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { MAX_REPLY_TOKENS = 4096 };
static const float UNLIKELY_LOGIT = -1000;

typedef struct {
    em_job_callbacks real;
    FILE *script;
    int vocabulary, reused;
    int32_t reply[MAX_REPLY_TOKENS];
    int reply_count, position;
} scripted_job;

// The linker's names for the two sides of a wrapped function.
__typeof__(em_scheduler_submit) real_submit __asm__("__real_em_scheduler_submit");
__typeof__(em_scheduler_submit) scripted_submit __asm__("__wrap_em_scheduler_submit");

static void note_progress(void *user, int reused, int evaluated) {
    scripted_job *job = user;
    job->reused = reused;
    job->real.progress(job->real.user, reused, evaluated);
}

static bool force_token(void *user, float *logits, int32_t *token) {
    scripted_job *job = user;
    if (job->position < job->reply_count) {
        for (int id = 0; id < job->vocabulary; id++)
            logits[id] = id == job->reply[job->position] ? 0 : UNLIKELY_LOGIT;
        job->position++;
    }
    return job->real.next_token(job->real.user, logits, token);
}

static void free_job(scripted_job *job) {
    if (job->script)
        fclose(job->script);
    free(job);
}

static void report_finish(void *user, emtri_status status, const emtri_error *error) {
    scripted_job *job = user;
    dprintf(fileno(job->script), "%d\n", job->reused);
    job->real.finish(job->real.user, status, error);
    free_job(job);
}

static bool connect_to_script(scripted_job *job) {
    const char *path = getenv("EMTRI_SCRIPT_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path ? path : "");
    job->script = fdopen(socket(AF_UNIX, SOCK_STREAM, 0), "r");
    return job->script && connect(fileno(job->script), (struct sockaddr *)&address, sizeof address) == 0;
}

static bool ask_for_reply(scripted_job *job, const int32_t *prompt, int count) {
    for (int i = 0; i < count; i++)
        dprintf(fileno(job->script), "%d%c", prompt[i], i + 1 < count ? ' ' : '\n');
    if (fscanf(job->script, "%d", &job->reply_count) != 1 || job->reply_count > MAX_REPLY_TOKENS)
        return false;
    for (int i = 0; i < job->reply_count; i++)
        if (fscanf(job->script, "%d", &job->reply[i]) != 1)
            return false;
    return true;
}

emtri_status scripted_submit(em_scheduler *scheduler, const em_model_prompt *prompt, const em_job_callbacks *callbacks,
                             em_job **handle, emtri_error *error) {
    scripted_job *job = calloc(1, sizeof *job);
    if (!job)
        return EM_OUT_OF_MEMORY(error);
    job->real = *callbacks;
    job->vocabulary = em_scheduler_describe(scheduler)->vocabulary;
    const em_job_callbacks scripted = {note_progress, force_token, report_finish, .user = job,
                                       .scope = callbacks->scope};
    const emtri_status status = connect_to_script(job) && ask_for_reply(job, prompt->tokens, prompt->count)
                                    ? real_submit(scheduler, prompt, &scripted, handle, error)
                                    : EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "no reply came from $EMTRI_SCRIPT_SOCKET");
    if (status != EMTRI_OK)
        free_job(job);
    return status;
}
