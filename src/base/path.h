// Putting paths together.
#pragma once

#include "base/error.h"

#include <limits.h>

typedef struct {
    char text[PATH_MAX];
} em_path;

// Fails if the path is longer than the system allows. No argument may point into `path`.
emtri_status em_path_format(em_path *path, emtri_error *error, const char *format, ...) EM_PRINTF(3);

// The folder that holds the path's last part.
em_path em_path_parent(const char *path);

// What follows the last slash.
const char *em_last_part(const char *path);

// In any case, since some systems keep none.
bool em_has_extension(const char *path, const char *extension);

// If the path is a symbolic link, makes it that of the link's target and gives true.
bool em_path_follow(em_path *path);

// Absolute and free of links. The path must exist.
emtri_status em_path_resolve(em_path *resolved, const char *path, emtri_error *error);

// NULL if the variable is unset or empty.
const char *em_environment(const char *name);

// `name` in $XDG_CACHE_HOME, or else in ~/.cache.
emtri_status em_path_in_user_cache(em_path *path, const char *name, emtri_error *error);

// A path from a variable or a setting, where no shell has replaced a leading ~.
emtri_status em_path_expand(em_path *path, const char *typed, emtri_error *error);
