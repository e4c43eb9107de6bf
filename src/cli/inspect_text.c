// emtri inspect tokens, prompt and reply: each turns standard input into what the library makes of it.
#include "commands.h"
#include "console.h"
#include "input.h"
#include "shared_options.h"

#include <stdlib.h>
#include <string.h>

static bool plain;
static bool as_ids;

static const em_option token_options[] = {
    {"--plain", NULL, "recognise no added token, as in a user's message", em_read_flag, .target = &plain},
    {0},
};

static const em_option prompt_options[] = {
    {"--ids", NULL, "print the prompt's tokens, not its text", em_read_flag, .target = &as_ids},
    {0},
};

typedef emtri_status filter(const emtri_vocabulary *vocabulary, em_input input, emtri_error *error);

static int run_filter(filter *convert, int (*read)(em_input *input, const char *path)) {
    emtri_vocabulary *vocabulary;
    EM_PROCEED(em_open_vocabulary(&vocabulary));
    em_input input;
    emtri_error error;
    int status = read(&input, "-");
    if (status == EXIT_SUCCESS)
        status = em_report(convert(vocabulary, input, &error), &error);
    free(input.data);
    emtri_vocabulary_close(vocabulary);
    return status;
}

static void print_and_free(int32_t *tokens, int count) {
    putchar('[');
    for (int i = 0; i < count; i++)
        printf(i ? ", %d" : "%d", tokens[i]);
    puts("]");
    emtri_free(tokens);
}

static emtri_status print_tokens(const emtri_vocabulary *vocabulary, em_input input, emtri_error *error) {
    int32_t *tokens;
    int count;
    const emtri_status status = emtri_tokenize(vocabulary, input.data, input.length, plain, &tokens, &count, error);
    if (status == EMTRI_OK)
        print_and_free(tokens, count);
    return status;
}

static emtri_status print_prompt_tokens(const emtri_vocabulary *vocabulary, const emtri_conversation *conversation,
                                        emtri_error *error) {
    int32_t *tokens;
    int count;
    const emtri_status status = emtri_prompt_tokens(vocabulary, conversation, &tokens, &count, error);
    if (status == EMTRI_OK)
        print_and_free(tokens, count);
    return status;
}

static emtri_status print_prompt_text(const emtri_vocabulary *vocabulary, const emtri_conversation *conversation,
                                      emtri_error *error) {
    char *text;
    size_t length;
    const emtri_status status = emtri_prompt_text(vocabulary, conversation, &text, &length, error);
    if (status == EMTRI_OK) {
        em_put_text(stdout, text, length);
        emtri_free(text);
    }
    return status;
}

static emtri_status print_prompt(const emtri_vocabulary *vocabulary, em_input input, emtri_error *error) {
    emtri_conversation *conversation;
    emtri_status status = emtri_conversation_parse(&conversation, input.data, input.length, error);
    if (status != EMTRI_OK)
        return status;
    status = (as_ids ? print_prompt_tokens : print_prompt_text)(vocabulary, conversation, error);
    emtri_conversation_free(conversation);
    return status;
}

static emtri_status print_reply(const emtri_vocabulary *vocabulary, em_input input, emtri_error *error) {
    (void)vocabulary;
    char *result;
    const emtri_status status = emtri_parse_reply(input.data, input.length, &result, error);
    if (status == EMTRI_OK) {
        em_put_text(stdout, result, strlen(result));
        putchar('\n');
        emtri_free(result);
    }
    return status;
}

static int inspect_tokens(void) {
    return run_filter(print_tokens, em_read_input);
}

static int inspect_prompt(void) {
    return run_filter(print_prompt, em_read_text_input);
}

static int inspect_reply(void) {
    return run_filter(print_reply, em_read_text_input);
}

const em_command inspect_tokens_command = {
    "inspect tokens",
    "-m MODEL [--plain] < TEXT",
    "Turn standard input into a JSON array of token ids.",
    {token_options, em_file_options},
    inspect_tokens,
};

const em_command inspect_prompt_command = {
    "inspect prompt",
    "-m MODEL [--ids] < BODY.json",
    "Turn a chat-completions body into the exact prompt.",
    {prompt_options, em_file_options},
    inspect_prompt,
};

const em_command inspect_reply_command = {
    "inspect reply",
    "-m MODEL < OUTPUT.json",
    "Parse {tools, prompt_end, output, ended_by} into reasoning, content and tool calls.",
    {em_file_options},
    inspect_reply,
};
