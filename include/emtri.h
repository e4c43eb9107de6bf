// Emtri: runs MiniMax-M3 and M3.1-Flash from GGUF files.
//
// A call that can fail returns a status and, unless its `error` is NULL, writes one line there that names the cause.
// The library never exits and never prints. Each object is freed by the `_close` or `_free` call of its name, which
// accepts NULL, and must outlive the objects made from it. Nothing that you pass is kept after the call unless said.
// A zeroed options struct, or NULL in its place, gives the defaults.
//
// Include further parts yourself, from emtri/: plan.h, media.h, hub.h, convert.h and cluster.h.
//
// Threads: models and vocabularies do not change once open, so any thread may use them. An engine with its
// sequences, a sampler, a conversation and a stream each serve one thread at a time. A service serves any number.
#ifndef EMTRI_H
#define EMTRI_H

#include "emtri/basics.h"
#include "emtri/chat.h"
#include "emtri/engine.h"
#include "emtri/model.h"
#include "emtri/request.h"
#include "emtri/sampler.h"
#include "emtri/service.h"

#endif
