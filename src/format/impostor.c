#include "format/impostor.h"

#include "base/file.h"
#include "base/path.h"
#include "base/scan.h"

#include <strings.h>

enum { LOOKED_AT_BYTES = 256 };

static const char pointer[] = "a Git LFS pointer; fetch the real file with `git lfs pull`";
static const char page[] = "a web page; download the file by its direct link";
static const char refusal[] = "a server's error message; check the link and your access, and download it again";

static const struct {
    const char *opening, *what;
} impostors[] = {
    {"version https://git-lfs", pointer},
    {"<!doctype", page},
    {"<html", page},
    {"<?xml", refusal},
    {"{\"error\"", refusal},
    {"Entry not found", refusal},
    {"Invalid username or password", refusal},
    {"Access to model", refusal},
};

emtri_status em_refuse_impostor(em_string start, const char *label, emtri_error *error) {
    const em_string text =
        em_trim_start(em_without_bom((em_string){start.data, EM_MIN(start.length, LOOKED_AT_BYTES)}));
    for (size_t i = 0; i < EM_COUNT(impostors); i++) {
        const size_t length = strlen(impostors[i].opening);
        if (text.length >= length && strncasecmp(text.data, impostors[i].opening, length) == 0)
            return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: this is %s", label, impostors[i].what);
    }
    return EMTRI_OK;
}

emtri_status em_refuse_unfinished(const char *path, emtri_error *error) {
    em_path control;
    if (em_path_format(&control, NULL, "%s.aria2", path) != EMTRI_OK || !em_exists(control.text))
        return EMTRI_OK;
    return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: aria2 has not finished this download; if the file is whole, delete %s",
                   path, em_last_part(control.text));
}
