// emtri run: one answer, or a chat.
#include "commands.h"
#include "console.h"
#include "input.h"
#include "line_reader.h"
#include "media_options.h"
#include "reply_printer.h"
#include "shared_options.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wordexp.h>

static const char *prompt, *prompt_path, *system_prompt, *system_path, *tools_path, *effort;
static int max_tokens = -1;
static emtri_thinking thinking;

static const em_option run_options[] = {
    {"-p, --prompt", "TEXT", "the message to answer; without one, a chat begins", em_read_text, .target = &prompt},
    {"-f, --file", "FILE", "read the message from a file; - is standard input", em_read_text, .target = &prompt_path},
    {"-sys, --system-prompt", "TEXT", "the system message", em_read_text, .target = &system_prompt},
    {"-sysf, --system-prompt-file", "FILE", "read it from a file", em_read_text, .target = &system_path},
    {"-n, --n-predict", "N", "the most tokens in an answer; -1 is no limit (default)", em_read_int, &max_tokens, -1,
     INT_MAX},
    {"--tools", "FILE", "a JSON array of tools, as in a chat-completions body", em_read_text, .target = &tools_path},
    {"--thinking", "adaptive|enabled|disabled", "whether the model reasons first", em_read_choice, .target = &thinking},
    {"--reasoning-effort", "LEVEL", "low, medium, high, xhigh or max (M3.1-Flash)", em_read_text, .target = &effort},
    {0},
};

typedef struct {
    emtri_model *model;
    emtri_vocabulary *vocabulary;
    emtri_engine *engine;
    emtri_sequence *sequence;
    emtri_conversation *conversation;
    em_input tools, system, message;
    em_attachments attached; // for the next message
    em_line_reader lines;
    int open_calls; // those of the last answer that have no result yet
} session;

static int add_message(session *chat, emtri_role role, const char *text, size_t length) {
    emtri_error error;
    return em_report(emtri_conversation_add(chat->conversation, role, text, length, &error), &error);
}

// Fills the empty last message: first the attachments, then the text.
static int fill_message(session *chat, const char *text, size_t length) {
    emtri_error error;
    for (int i = 0; i < chat->attached.count; i++)
        EM_PROCEED(
            em_report(emtri_conversation_append_media(chat->conversation, chat->attached.items[i], &error), &error));
    return em_report(emtri_conversation_append_text(chat->conversation, text, length, &error), &error);
}

static int start_conversation(session *chat) {
    emtri_error error;
    emtri_conversation_free(chat->conversation);
    chat->conversation = NULL;
    chat->open_calls = 0;
    EM_PROCEED(em_report(emtri_conversation_create(&chat->conversation, &error), &error));
    emtri_conversation_set_thinking(chat->conversation, em_chose_no_reasoning() ? EMTRI_THINKING_DISABLED : thinking);
    if (effort && emtri_conversation_set_effort(chat->conversation, effort, &error) != EMTRI_OK)
        return EM_USAGE_ERROR("%s", error.message);
    if (tools_path &&
        emtri_conversation_set_tools(chat->conversation, chat->tools.data, chat->tools.length, &error) != EMTRI_OK)
        return EM_FAILURE("%s: %s", em_input_name(tools_path), error.message);
    const em_input *system = &chat->system;
    return system->data ? add_message(chat, EMTRI_ROLE_SYSTEM, system->data, system->length) : EXIT_SUCCESS;
}

static int check_prompt_fits(const session *chat) {
    const emtri_engine_options options = em_chosen_engine();
    emtri_error error;
    int32_t *tokens;
    int count;
    EM_PROCEED(em_report(emtri_prompt_tokens(chat->vocabulary, chat->conversation, &tokens, &count, &error), &error));
    emtri_free(tokens);
    return em_report(emtri_check_context(chat->model, &options, count, &error), &error);
}

static int load(session *chat) {
    const emtri_engine_options options = em_chosen_engine();
    emtri_error error;
    EM_PROCEED(em_check_sampling(chat->model));
    EM_PROCEED(em_report(emtri_engine_create(&chat->engine, chat->model, &options, &error), &error));
    em_introduce_model(chat->model);
    em_catch_interrupts();
    return em_report(emtri_sequence_create(&chat->sequence, chat->engine, &error), &error);
}

static void print_summary(const session *chat, const emtri_reply_summary *summary) {
    const emtri_engine_info *engine = emtri_engine_describe(chat->engine);
    const emtri_engine_options options = em_chosen_engine();
    emtri_error error;
    if (summary->finish == EMTRI_FINISH_CONTEXT &&
        emtri_check_context(chat->model, &options, (int64_t)engine->context + 1, &error) != EMTRI_OK)
        em_note("the answer is cut off: %s", error.message);
    const int new_tokens = summary->prompt_tokens - summary->reused_tokens;
    char drafts[80] = "";
    if (summary->drafts.drafted > 0)
        snprintf(drafts, sizeof drafts, ", %" PRId64 " of %" PRId64 " drafted tokens accepted",
                 summary->drafts.accepted, summary->drafts.drafted);
    em_note("%d prompt tokens (%d cached) at %.1f/s, %d generated at %.1f/s%s; %s, %d threads", summary->prompt_tokens,
            summary->reused_tokens, new_tokens / summary->prompt_seconds, summary->generated_tokens,
            summary->generated_tokens / summary->generation_seconds, drafts, engine->kernels, engine->threads);
}

static int answer(session *chat) {
    em_reply_printer printer = {0};
    emtri_reply_options options = em_chosen_reply();
    options.max_tokens = max_tokens < 0 ? 0 : max_tokens;
    options.on_event = em_print_event;
    options.user = &printer;
    emtri_reply_summary summary;
    emtri_error error;
    const emtri_status status =
        emtri_chat_reply(chat->sequence, chat->vocabulary, chat->conversation, &options, &summary, &error);
    EM_PROCEED(em_finish_printing(&printer));
    if (status == EMTRI_INTERRUPTED)
        return EXIT_INTERRUPTED;
    if (status == EMTRI_ERROR_CONTEXT)
        return EM_FAILURE("%s; /clear starts the chat anew", error.message);
    EM_PROCEED(em_report(status, &error));
    chat->open_calls = printer.finished_calls;
    print_summary(chat, &summary);
    return EXIT_SUCCESS;
}

static int answer_once(session *chat) {
    EM_PROCEED(add_message(chat, EMTRI_ROLE_USER, "", 0));
    EM_PROCEED(fill_message(chat, chat->message.data, chat->message.length));
    EM_PROCEED(check_prompt_fits(chat));
    EM_PROCEED(load(chat));
    EM_PROCEED(answer(chat));
    return em_interrupted ? EXIT_INTERRUPTED : EXIT_SUCCESS;
}

// A line is the user's message or, while a call is open, that call's result. A turn that fails is taken back with its
// attachments, which may be why it failed.
static int take_turn(session *chat, const char *line) {
    const int open_calls = chat->open_calls;
    emtri_error error;
    if (open_calls > 0)
        EM_PROCEED(em_report(emtri_conversation_add_result(chat->conversation, "", 0, &error), &error));
    else
        EM_PROCEED(add_message(chat, EMTRI_ROLE_USER, "", 0));
    int status = fill_message(chat, line, strlen(line));
    em_clear_attachments(&chat->attached);
    if (status == EXIT_SUCCESS && open_calls > 1)
        chat->open_calls--;
    else if (status == EXIT_SUCCESS)
        status = answer(chat);
    if (status != EXIT_SUCCESS)
        emtri_conversation_drop_last(chat->conversation);
    return status;
}

// A path may be typed as it is, or as for a shell, which is how a terminal writes a file that is dropped on it.
static int attach_typed_path(session *chat, emtri_media_kind kind, const char *typed) {
    if (!*typed)
        return EM_FAILURE("name the file after /image or /video");
    wordexp_t words;
    const bool expanded = access(typed, F_OK) != 0 && wordexp(typed, &words, WRDE_NOCMD | WRDE_UNDEF) == 0;
    const char *path = expanded && words.we_wordc == 1 ? words.we_wordv[0] : typed;
    const int status = em_attach_file(&chat->attached, chat->model, kind, path);
    if (status == EXIT_SUCCESS)
        em_note("%s goes with the next message, as %d tokens", path,
                emtri_media_describe(chat->attached.items[chat->attached.count - 1])->tokens);
    if (expanded)
        wordfree(&words);
    return status;
}

// What follows the command, or NULL if the line is not that command.
static const char *argument_of(const char *line, const char *command) {
    const size_t length = strlen(command);
    if (strncmp(line, command, length) != 0 || (line[length] && line[length] != ' '))
        return NULL;
    return line + length + strspn(line + length, " ");
}

static bool is_command(const char *line, const char *command) {
    const char *argument = argument_of(line, command);
    return argument && !*argument;
}

static int take_line(session *chat, const char *line) {
    const char *picture = argument_of(line, "/image");
    const char *video = argument_of(line, "/video");
    if (picture || video)
        return attach_typed_path(chat, video ? EMTRI_MEDIA_VIDEO : EMTRI_MEDIA_PICTURE, video ? video : picture);
    const bool is_blank = !line[strspn(line, " \t\n")];
    return !is_blank || chat->open_calls || chat->attached.count ? take_turn(chat, line) : EXIT_SUCCESS;
}

static int hold_chat(session *chat) {
    EM_PROCEED(load(chat));
    chat->lines = em_start_line_reader();
    const bool on_terminal = chat->lines.on_terminal;
    if (on_terminal)
        em_note("Ctrl-C stops an answer, /clear starts anew, and /exit or Ctrl-D leaves");
    if (on_terminal && emtri_model_describe(chat->model)->mmproj_path)
        em_note("/image FILE and /video FILE attach one to the next message");
    for (;;) {
        const char *line;
        EM_PROCEED(em_read_entry(&chat->lines, chat->open_calls ? "result> " : "> ", &line));
        if (!line || is_command(line, "/exit"))
            return EXIT_SUCCESS;
        if (is_command(line, "/clear")) {
            em_clear_attachments(&chat->attached);
            EM_PROCEED(start_conversation(chat));
        } else if (take_line(chat, line) == EXIT_FAILURE && !on_terminal) {
            return EXIT_FAILURE; // a person can try again after a failure; a script must hear of it
        }
    }
}

// From an option's value or from its file. With neither, `text` stays as it is.
static int read_text(em_input *text, const char *option, const char *value, const char *path) {
    if (path)
        return em_read_text_input(text, path);
    if (!value)
        return EXIT_SUCCESS;
    EM_PROCEED(em_check_text(value, strlen(value), option, 1));
    return em_append_input(text, value, strlen(value), option);
}

static int read_inputs(session *chat) {
    EM_PROCEED(read_text(&chat->message, "--prompt", prompt, prompt_path));
    if (prompt_path && chat->message.length == 0)
        return EM_FAILURE("%s: it is empty, so there is no message to answer", em_input_name(prompt_path));
    EM_PROCEED(read_text(&chat->system, "--system-prompt", system_prompt, system_path));
    return tools_path ? em_read_text_input(&chat->tools, tools_path) : EXIT_SUCCESS;
}

static int run_session(session *chat) {
    if (prompt && prompt_path)
        return EM_USAGE_ERROR("give the message with -p or with -f, not both");
    if (system_prompt && system_path)
        return EM_USAGE_ERROR("give the system message with -sys or with -sysf, not both");
    if (max_tokens == 0)
        return EM_USAGE_ERROR("-n needs a count above 0, or -1 for no limit");
    EM_PROCEED(read_inputs(chat)); // first, since opening the model may be a long download
    EM_PROCEED(em_open_model(&chat->model));
    EM_PROCEED(em_open_vocabulary(&chat->vocabulary));
    EM_PROCEED(start_conversation(chat));
    EM_PROCEED(em_attach_named_media(&chat->attached, chat->model));
    return prompt || prompt_path ? answer_once(chat) : hold_chat(chat);
}

static int run(void) {
    session chat = {0};
    const int status = run_session(&chat);
    em_end_line_reader(&chat.lines);
    em_clear_attachments(&chat.attached);
    free(chat.message.data);
    free(chat.system.data);
    free(chat.tools.data);
    emtri_conversation_free(chat.conversation);
    emtri_sequence_free(chat.sequence);
    emtri_engine_free(chat.engine);
    emtri_vocabulary_close(chat.vocabulary);
    emtri_model_close(chat.model);
    return status;
}

const em_command run_command = {
    "run",
    "[-m MODEL] [-p TEXT] [--image FILE]... [--video FILE] [OPTIONS]",
    "Answer one message, or chat.",
    {run_options, em_attachment_options, em_file_options, em_part_options, em_video_options, em_engine_options,
     em_sampling_options, em_draft_options},
    run,
};
