#include "base/shared_folder.h"

#include "base/file.h"
#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FILE_MODE = 0666, FOLDER_MODE = 0777 };

static emtri_status check(bool succeeded, const char *path, emtri_error *error) {
    return succeeded ? EMTRI_OK : EM_FAIL(error, EMTRI_ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
}

bool em_file_size(const char *path, uint64_t *bytes) {
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode))
        return false;
    *bytes = (uint64_t)facts.st_size;
    return true;
}

emtri_status em_make_parents(const char *path, emtri_error *error) {
    em_path folder;
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        EM_TRY(em_path_format(&folder, error, "%.*s/", (int)(slash - path), path));
        EM_TRY(check(em_is_folder(folder.text) || mkdir(folder.text, FOLDER_MODE) == 0 || errno == EEXIST, folder.text,
                     error));
    }
    return EMTRI_OK;
}

emtri_status em_make_temporary_folder(em_path *folder, emtri_error *error) {
    const char *chosen = em_environment("TMPDIR");
    const char *parent = chosen ? chosen : "/tmp";
    EM_TRY(em_path_format(folder, error, "%s/emtri-XXXXXX", parent));
    return check(mkdtemp(folder->text) != NULL, parent, error);
}

emtri_status em_move(const char *old_path, const char *path, emtri_error *error) {
    return check(rename(old_path, path) == 0, path, error);
}

emtri_status em_make_link(const char *target, const char *path, bool *has_links, emtri_error *error) {
    unlink(path);
    const bool made = symlink(target, path) == 0;
    *has_links = made || (errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS);
    return check(made || !*has_links, path, error);
}

void em_remove(const char *path) {
    remove(path);
}

emtri_status em_open_file_open(em_open_file *file, const char *path, emtri_error *error) {
    *file = (em_open_file){0};
    EM_TRY(em_make_parents(path, error));
    // Without O_NONBLOCK, opening a named pipe would wait for a reader.
    const int descriptor = open(path, O_CREAT | O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, FILE_MODE);
    EM_TRY(check(descriptor >= 0, path, error));
    *file = (em_open_file){path, descriptor};
    return EMTRI_OK;
}

emtri_status em_open_file_write(const em_open_file *file, uint64_t offset, const void *data, size_t bytes,
                                emtri_error *error) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t written =
            pwrite(file->descriptor, (const char *)data + done, bytes - done, (off_t)(offset + done));
        EM_TRY(check(written >= 0 || errno == EINTR, file->path, error));
        done += (size_t)EM_MAX(written, 0);
    }
    return EMTRI_OK;
}

emtri_status em_open_file_resize(const em_open_file *file, uint64_t bytes, emtri_error *error) {
    return check(ftruncate(file->descriptor, (off_t)bytes) == 0, file->path, error);
}

emtri_status em_open_file_flush(const em_open_file *file, emtri_error *error) {
    return check(fsync(file->descriptor) == 0, file->path, error);
}

bool em_open_file_try_lock(const em_open_file *file) {
    return flock(file->descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void em_open_file_close(em_open_file *file) {
    if (file->path)
        close(file->descriptor);
    *file = (em_open_file){0};
}
