#include "base/staged_file.h"

#include "base/path.h"
#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { LINK_BYTES = 32, FILE_MODE = 0666 }; // the umask narrows the mode
enum { EARLY_WRITE_BYTES = 1 << 16 };

static emtri_status cannot_write(const char *path, int cause, emtri_error *error) {
    return EM_FAIL(error, EMTRI_ERROR_FILE, "cannot write %s: %s", path, strerror(cause));
}

static emtri_status exists_already(const char *path, emtri_error *error) {
    return EM_FAIL(error, EMTRI_ERROR_FILE, "%s exists already; choose another name, or replace it with --force", path);
}

emtri_status em_check_room(const char *path, uint64_t bytes, emtri_error *error) {
    const em_path folder = em_path_parent(path);
    struct statvfs disk;
    if (statvfs(folder.text, &disk) != 0)
        return cannot_write(path, errno, error);
    const uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (room >= bytes || disk.f_blocks == 0) // some file systems state no size
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_FILE, "%s needs %.3f GB and its disk has %.3f GB free; make room", path,
                   (double)bytes / 1e9, (double)room / 1e9);
}

emtri_status em_check_vacant(const char *path, bool overwrite, emtri_error *error) {
    struct stat facts;
    if (!*em_last_part(path))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "\"%s\" is not the name of a file", path);
    if (lstat(path, &facts) != 0)
        return errno == ENOENT ? EMTRI_OK : cannot_write(path, errno, error);
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s is a folder or a device; name a file", path);
    return overwrite ? EMTRI_OK : exists_already(path, error);
}

static bool have_same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool lead_to_same_inode(const char *path, const char *other_path) {
    struct stat facts;
    struct stat other_facts;
    return stat(path, &facts) == 0 && stat(other_path, &other_facts) == 0 && have_same_inode(&facts, &other_facts);
}

bool em_is_same_file(const char *path, const char *other_path) {
    if (lead_to_same_inode(path, other_path))
        return true;
    const em_path folder = em_path_parent(path);
    const em_path other_folder = em_path_parent(other_path);
    return strcmp(em_last_part(path), em_last_part(other_path)) == 0 &&
           lead_to_same_inode(folder.text, other_folder.text);
}

// The path by which a file without a name can be given one.
static const char *descriptor_link(const em_staged_file *file, char link[LINK_BYTES]) {
    snprintf(link, LINK_BYTES, "/proc/self/fd/%d", file->descriptor);
    return link;
}

static bool open_nameless(em_staged_file *file) {
    char link[LINK_BYTES];
    const em_path folder = em_path_parent(file->path);
    file->descriptor = open(folder.text, O_TMPFILE | O_WRONLY | O_CLOEXEC, FILE_MODE);
    if (file->descriptor >= 0 && access(descriptor_link(file, link), F_OK) != 0) {
        close(file->descriptor);
        file->descriptor = -1;
    }
    return file->descriptor >= 0;
}

static emtri_status open_named(em_staged_file *file, emtri_error *error) {
    file->descriptor = open(file->draft_path, O_CREAT | O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, FILE_MODE);
    if (file->descriptor < 0)
        return cannot_write(file->path, errno, error);
    // Between the opening and the locking, another writer may have published this very file.
    struct stat opened;
    struct stat named;
    if ((flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        fstat(file->descriptor, &opened) != 0 || lstat(file->draft_path, &named) != 0 ||
        !have_same_inode(&opened, &named))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s is being written already", file->path);
    file->has_draft_name = true;
    return ftruncate(file->descriptor, 0) == 0 ? EMTRI_OK : cannot_write(file->path, errno, error);
}

static char *with_suffix(const char *path, const char *suffix) {
    char *joined;
    return asprintf(&joined, "%s%s", path, suffix) < 0 ? NULL : joined;
}

emtri_status em_staged_open(em_staged_file *file, const char *path, uint64_t bytes, emtri_error *error) {
    *file = (em_staged_file){.path = strdup(path), .descriptor = -1};
    if (!file->path)
        return EM_OUT_OF_MEMORY(error);
    file->draft_path = with_suffix(path, ".emtri-partial");
    file->aside_path = with_suffix(path, ".emtri-old");
    if (!file->draft_path || !file->aside_path)
        return EM_OUT_OF_MEMORY(error);
    if (!open_nameless(file))
        EM_TRY(open_named(file, error));
    if (fallocate(file->descriptor, 0, 0, (off_t)bytes) == 0)
        return EMTRI_OK;
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG || ftruncate(file->descriptor, (off_t)bytes) != 0)
        return cannot_write(path, errno, error);
    return EMTRI_OK;
}

emtri_status em_staged_write(const em_staged_file *file, uint64_t offset, const void *data, size_t bytes,
                             emtri_error *error) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t written =
            pwrite(file->descriptor, (const uint8_t *)data + done, bytes - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return cannot_write(file->path, errno, error);
        done += (size_t)EM_MAX(written, 0);
    }
    // The disk works while the caller does, and the flush at the end is short.
    if (bytes >= EARLY_WRITE_BYTES)
        sync_file_range(file->descriptor, (off_t)offset, (off_t)bytes, SYNC_FILE_RANGE_WRITE);
    return EMTRI_OK;
}

emtri_status em_staged_flush(const em_staged_file *file, emtri_error *error) {
    return fsync(file->descriptor) == 0 ? EMTRI_OK : cannot_write(file->path, errno, error);
}

static int link_nameless(const em_staged_file *file, const char *path) {
    char link[LINK_BYTES];
    return linkat(AT_FDCWD, descriptor_link(file, link), AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

static int rename_to_vacant(const char *from, const char *to) {
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EINVAL && errno != ENOSYS)
        return -1;
    // Network file systems cannot look and rename in one step.
    struct stat facts;
    if (lstat(to, &facts) != 0)
        return rename(from, to);
    errno = EEXIST;
    return -1;
}

// Only a rename replaces a file in one step, so for that a nameless file first becomes a draft.
static emtri_status give_name(em_staged_file *file, bool replaces, emtri_error *error) {
    int result = 0;
    if (!file->has_draft_name) {
        unlink(file->draft_path); // a killed writer's
        result = link_nameless(file, replaces ? file->draft_path : file->path);
        file->has_draft_name = replaces && result == 0;
    }
    if (file->has_draft_name) {
        result = replaces ? rename(file->draft_path, file->path) : rename_to_vacant(file->draft_path, file->path);
        file->has_draft_name = result != 0;
    }
    if (result == 0)
        return EMTRI_OK;
    return errno == EEXIST ? exists_already(file->path, error) : cannot_write(file->path, errno, error);
}

static emtri_status set_old_files_aside(em_staged_file *const *files, int count, emtri_error *error) {
    for (int i = 0; i < count; i++) {
        files[i]->has_set_aside = rename(files[i]->path, files[i]->aside_path) == 0;
        if (!files[i]->has_set_aside && errno != ENOENT)
            return cannot_write(files[i]->path, errno, error);
    }
    return EMTRI_OK;
}

// The files from `first_named` on have been given their names.
static void take_back(em_staged_file *const *files, int count, int first_named) {
    for (int i = count; i-- > 0;) {
        if (i >= first_named)
            unlink(files[i]->path);
        if (files[i]->has_set_aside)
            rename(files[i]->aside_path, files[i]->path);
    }
}

emtri_status em_staged_publish(em_staged_file *const *files, int count, bool overwrite, emtri_error *error) {
    if (count == 1)
        return give_name(files[0], overwrite, error);
    emtri_status status = overwrite ? set_old_files_aside(files, count, error) : EMTRI_OK;
    int first_named = count;
    while (status == EMTRI_OK && first_named > 0) {
        status = give_name(files[first_named - 1], false, error);
        first_named -= status == EMTRI_OK;
    }
    if (status != EMTRI_OK) {
        take_back(files, count, first_named);
        return status;
    }
    for (int i = 0; overwrite && i < count; i++)
        unlink(files[i]->aside_path);
    return EMTRI_OK;
}

void em_staged_close(em_staged_file *file) {
    if (!file->path)
        return;
    if (file->has_draft_name)
        unlink(file->draft_path);
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file->path);
    free(file->draft_path);
    free(file->aside_path);
    *file = (em_staged_file){0};
}
