// From what a request names to decoded media: a hash of its content, and only if that is new, decoding.
#pragma once

#include "media/media.h"

const emtri_model *em_loader_model(const emtri_media_loader *loader);

// `url` is followed by a NUL. The caller owns `*media`.
emtri_status em_loader_load(emtri_media_loader *loader, emtri_media **media, emtri_media_kind kind, em_string url,
                            const emtri_media_options *options, emtri_error *error);
// Call it after a conversation's last load, while that still holds its media.
void em_loader_trim(emtri_media_loader *loader);
