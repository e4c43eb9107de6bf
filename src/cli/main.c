// Finds the command, parses its options and runs it.
#include "commands.h"
#include "console.h"
#include "manual.h"
#include "pull.h"
#include "ranks.h"
#include "shared_options.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const em_command *const commands[] = {
#if HAS_TEXT
    &run_command,
#endif
#if HAS_SERVER
    &serve_command,
#endif
#if HAS_HUB
    &pull_command,
#endif
#if HAS_TEXT
    &convert_command,
#endif
    &plan_command,
    &bench_command,
    &eval_command,
    &inspect_model_command,
#if HAS_TEXT
    &inspect_tokens_command,
    &inspect_prompt_command,
    &inspect_reply_command,
    &inspect_media_command,
#endif
    NULL,
};

static void print_commands(void) {
    fputs("Emtri runs MiniMax-M3 and M3.1-Flash from GGUF files.\n\nusage: emtri COMMAND [OPTIONS]\n\n", stdout);
    for (const em_command *const *command = commands; *command; command++)
        printf("  %-16s%s\n", (*command)->name, (*command)->summary);
    fputs("\n`emtri COMMAND --help` lists a command's options. `emtri --generate man|bash|zsh|fish` prints the manual\n"
          "page or a shell's completion.\n",
          stdout);
#if !HAS_SERVER || !HAS_HUB
    fputs("This build lacks some commands, because CMake did not find their libraries.\n", stdout);
#endif
}

// How many of the words spell the command's name: all of its own, or 0.
static int words_matched(const em_command *command, int word_count, char **words) {
    const char *name = command->name;
    for (int i = 0; i < word_count; i++) {
        const size_t length = strcspn(name, " ");
        if (strlen(words[i]) != length || strncmp(words[i], name, length) != 0)
            return 0;
        if (!name[length])
            return i + 1;
        name += length + 1;
    }
    return 0;
}

static bool reads_only_headers(const em_command *command) {
    static const char *const names[] = {"plan", "inspect model", "inspect tokens", "inspect prompt", "inspect reply"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(command->name, names[i]) == 0)
            return true;
    return false;
}

static int print_help(const em_command *command) {
    printf("usage: emtri %s %s\n\n%s\n", command->name, command->usage, command->summary);
    em_print_options(command->options);
    return EXIT_SUCCESS;
}

static int run_with_options(const em_command *command, int argc, char **argv) {
    bool wants_help = false;
    em_set_default_options();
    em_offer_drafts(command->options);
    em_source.headers_suffice = reads_only_headers(command);
    if (!em_parse_options(command->options, command->name, argc, argv, &wants_help))
        return EXIT_USAGE;
    return wants_help ? print_help(command) : em_run_on_ranks(command);
}

static bool asks_for_help(const char *word) {
    return strcmp(word, "-h") == 0 || strcmp(word, "--help") == 0 || strcmp(word, "help") == 0;
}

static int generate(const char *kind) {
    static const struct {
        const char *kind;
        void (*print)(const em_command *const *commands);
    } kinds[] = {{"man", em_print_manual},
                 {"bash", em_print_bash_completion},
                 {"zsh", em_print_zsh_completion},
                 {"fish", em_print_fish_completion}};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (strcmp(kind, kinds[i].kind) == 0) {
            kinds[i].print(commands);
            return EXIT_SUCCESS;
        }
    }
    return EM_USAGE_ERROR("--generate needs man, bash, zsh or fish");
}

static int dispatch(int word_count, char **words) {
    if (word_count == 0)
        return EM_USAGE_ERROR("name a command; see `emtri --help`");
    for (const em_command *const *command = commands; *command; command++) {
        const int used = words_matched(*command, word_count, words);
        if (used)
            return run_with_options(*command, word_count - used, words + used);
        if (asks_for_help(words[0]) && words_matched(*command, word_count - 1, words + 1))
            return print_help(*command);
    }
    if (asks_for_help(words[0]) || asks_for_help(words[word_count - 1])) {
        print_commands();
        return EXIT_SUCCESS;
    }
    if (strcmp(words[0], "--version") == 0) {
        printf("emtri %s\n", emtri_version());
        return EXIT_SUCCESS;
    }
    if (strcmp(words[0], "--generate") == 0)
        return generate(word_count == 2 ? words[1] : "");
    if (strcmp(words[0], "inspect") == 0)
        return EM_USAGE_ERROR("inspect needs a subject, as in `emtri inspect model`; see `emtri --help`");
    if (words[0][0] == '-')
        return EM_USAGE_ERROR("name a command before %s, as in `emtri run`; see `emtri --help`", words[0]);
    return EM_USAGE_ERROR("unknown command \"%s\"; see `emtri --help`", words[0]);
}

// Or the first file that is opened would take the place of a closed stream, and a chat would read the model as its
// input. They are opened the wrong way round, so that using them still fails.
static void occupy_closed_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv) {
    occupy_closed_streams();
    EM_PROCEED(dispatch(argc - 1, argv + 1));
    return em_flush_output();
}
