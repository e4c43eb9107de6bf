// What a download that went wrong leaves under a file's name.
#pragma once

#include "base/util.h"
#include "emtri.h"

// Refuses a Git LFS pointer, a web page or a server's error message, given the file's first bytes.
emtri_status em_refuse_impostor(em_string start, const char *label, emtri_error *error);
