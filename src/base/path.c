#include "base/path.h"

#include "base/util.h"

#include <errno.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

emtri_status em_path_format(em_path *path, emtri_error *error, const char *format, ...) {
    va_list values;
    va_start(values, format);
    const int length = vsnprintf(path->text, sizeof path->text, format, values);
    va_end(values);
    if (length < 0 || length >= (int)sizeof path->text)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%.200s...: the path is too long", path->text);
    return EMTRI_OK;
}

em_path em_path_parent(const char *path) {
    em_path copy;
    em_path parent;
    snprintf(copy.text, sizeof copy.text, "%s", path);
    snprintf(parent.text, sizeof parent.text, "%s", dirname(copy.text));
    return parent;
}

const char *em_last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool em_has_extension(const char *path, const char *extension) {
    return strlen(path) >= strlen(extension) && strcasecmp(path + strlen(path) - strlen(extension), extension) == 0;
}

bool em_path_follow(em_path *path) {
    em_path target = {0};
    if (readlink(path->text, target.text, sizeof target.text - 1) <= 0)
        return false;
    const em_path folder = em_path_parent(path->text);
    if (target.text[0] != '/')
        return em_path_format(path, NULL, "%s/%s", folder.text, target.text) == EMTRI_OK;
    *path = target;
    return true;
}

emtri_status em_path_resolve(em_path *resolved, const char *path, emtri_error *error) {
    if (!realpath(path, resolved->text))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: %s", path, strerror(errno));
    return EMTRI_OK;
}

const char *em_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

emtri_status em_path_expand(em_path *path, const char *typed, emtri_error *error) {
    if (typed[0] != '~' || (typed[1] && typed[1] != '/'))
        return em_path_format(path, error, "%s", typed);
    const char *home = em_environment("HOME");
    if (!home)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "cannot find %s, because HOME is not set", typed);
    return em_path_format(path, error, "%s%s", home, typed + 1);
}

emtri_status em_path_in_user_cache(em_path *path, const char *name, emtri_error *error) {
    const char *chosen = em_environment("XDG_CACHE_HOME");
    em_path folder;
    EM_TRY(em_path_expand(&folder, chosen ? chosen : "~/.cache", error));
    return em_path_format(path, error, "%s/%s", folder.text, name);
}
