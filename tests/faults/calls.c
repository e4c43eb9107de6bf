// The calls that a fault can strike, in the form that the linker's --wrap asks for.
#include "faults.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define DECLARE(name) __typeof__(name) __real_##name, __wrap_##name

// Defines the wrapper of a call that gives `failure`, with `code` in errno, when `strikes`.
#define WRAP(type, name, parameters, arguments, strikes, code, failure)                                                \
    DECLARE(name);                                                                                                     \
    type __wrap_##name parameters {                                                                                    \
        if (!(strikes))                                                                                                \
            return __real_##name arguments;                                                                            \
        errno = code;                                                                                                  \
        return failure;                                                                                                \
    }

#define WRAP_MEMORY(type, name, parameters, arguments, failure)                                                        \
    WRAP(type, name, parameters, arguments, fault_strikes(FAULT_MEMORY), ENOMEM, failure)

// clang-format off
WRAP_MEMORY(void *, malloc, (size_t bytes), (bytes), NULL)
WRAP_MEMORY(void *, calloc, (size_t count, size_t bytes), (count, bytes), NULL)
WRAP_MEMORY(void *, realloc, (void *memory, size_t bytes), (memory, bytes), NULL)
WRAP_MEMORY(int, posix_memalign, (void **memory, size_t alignment, size_t bytes), (memory, alignment, bytes), ENOMEM)
WRAP_MEMORY(char *, strdup, (const char *text), (text), NULL)
WRAP_MEMORY(char *, strndup, (const char *text, size_t length), (text, length), NULL)
WRAP_MEMORY(void *, mmap, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
            (at, bytes, access, flags, file, offset), MAP_FAILED)
WRAP_MEMORY(int, pthread_create, (pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *user),
            (thread, how, run, user), EAGAIN)
// clang-format on

DECLARE(asprintf);
int __wrap_asprintf(char **text, const char *format, ...) {
    if (fault_strikes(FAULT_MEMORY)) {
        errno = ENOMEM;
        return -1;
    }
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(text, format, arguments);
    va_end(arguments);
    return length;
}

__attribute__((constructor)) static void wrap_jansson(void) {
    json_set_alloc_funcs(__wrap_malloc, free);
}

#define DISK_FAULT_STRIKES (fault_strikes(FAULT_FULL_DISK) || fault_strikes(FAULT_KILL))

static bool disk_has_failed(void) {
    if (fault_has_struck(FAULT_KILL))
        raise(SIGKILL);
    return fault_has_struck(FAULT_FULL_DISK);
}

// A full disk still deletes and renames, so those calls fail only where the fault strikes them.
#define WRAP_NAMING(name, parameters, arguments)                                                                       \
    WRAP(int, name, parameters, arguments, DISK_FAULT_STRIKES &&disk_has_failed(), ENOSPC, -1)
#define WRAP_STORING(name, parameters, arguments)                                                                      \
    WRAP(int, name, parameters, arguments, disk_has_failed() || (DISK_FAULT_STRIKES && disk_has_failed()), ENOSPC, -1)

// clang-format off
WRAP_STORING(fsync, (int file), (file))
WRAP_STORING(fallocate, (int file, int mode, off_t offset, off_t bytes), (file, mode, offset, bytes))
WRAP_NAMING(rename, (const char *from, const char *to), (from, to))
WRAP_NAMING(renameat2, (int from_folder, const char *from, int to_folder, const char *to, unsigned flags),
            (from_folder, from, to_folder, to, flags))
WRAP_NAMING(linkat, (int from_folder, const char *from, int to_folder, const char *to, int flags),
            (from_folder, from, to_folder, to, flags))
WRAP_NAMING(symlink, (const char *target, const char *path), (target, path))
// clang-format on

static bool is_on_disk(int file) {
    struct stat facts;
    return file > STDERR_FILENO && fstat(file, &facts) == 0 && S_ISREG(facts.st_mode);
}

// Where a fault strikes, half of the bytes are written, and the next call meets it.
#define WRAP_WRITING(name, parameters, arguments)                                                                      \
    DECLARE(name);                                                                                                     \
    ssize_t __wrap_##name parameters {                                                                                 \
        if (!is_on_disk(file))                                                                                         \
            return __real_##name arguments;                                                                            \
        if (!disk_has_failed() && DISK_FAULT_STRIKES && bytes > 1) {                                                   \
            bytes /= 2;                                                                                                \
            return __real_##name arguments;                                                                            \
        }                                                                                                              \
        if (!disk_has_failed())                                                                                        \
            return __real_##name arguments;                                                                            \
        errno = ENOSPC;                                                                                                \
        return -1;                                                                                                     \
    }

WRAP_WRITING(write, (int file, const void *data, size_t bytes), (file, data, bytes))
WRAP_WRITING(pwrite, (int file, const void *data, size_t bytes, off_t offset), (file, data, bytes, offset))
