// What a download that went wrong leaves under a file's name.
#pragma once

#include "base/util.h"
#include "emtri.h"

// Refuses a Git LFS pointer, a web page or a server's error message, given the file's first bytes.
emtri_status em_refuse_impostor(em_string start, const char *label, emtri_error *error);

// aria2 gives a file its name and its whole length at once, so that only a file beside it tells that it has holes.
emtri_status em_refuse_unfinished(const char *path, emtri_error *error);
