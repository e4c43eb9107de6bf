#include "eval_output.h"

#include "console.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int fail(const em_output *output) {
    return EM_FAILURE("%s: %s", output->path, strerror(errno));
}

int em_output_open(em_output *output) {
    if (!output->path)
        return EXIT_SUCCESS;
    if (fnmatch("*.gguf", output->path, FNM_CASEFOLD) == 0)
        return EM_USAGE_ERROR("%s: raw results do not go into a GGUF file; choose another name", output->path);
    // A pipe, a device or a link is written through, not replaced.
    struct stat facts;
    const bool replaceable = lstat(output->path, &facts) != 0 || S_ISREG(facts.st_mode);
    char *partial_path = NULL;
    if (replaceable && asprintf(&partial_path, "%s.%d.partial", output->path, getpid()) < 0)
        return EM_FAILURE("out of memory");
    output->partial_path = partial_path;
    output->file = fopen(partial_path ? partial_path : output->path, "wb");
    return output->file ? EXIT_SUCCESS : fail(output);
}

int em_output_write(em_output *output, const void *data, size_t bytes) {
    return !output->file || fwrite(data, 1, bytes, output->file) == bytes ? EXIT_SUCCESS : fail(output);
}

int em_output_close(em_output *output, int status) {
    if (output->file && fclose(output->file) != 0 && status == EXIT_SUCCESS)
        status = fail(output);
    if (!output->partial_path)
        return status;
    if (status == EXIT_SUCCESS && rename(output->partial_path, output->path) != 0)
        status = fail(output);
    if (status != EXIT_SUCCESS)
        unlink(output->partial_path);
    free(output->partial_path);
    return status;
}
