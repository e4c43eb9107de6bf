// One writer for each API.
#pragma once

#include "answer.h"

extern const em_writer em_chat_writer, em_completion_writer, em_responses_writer, em_messages_writer;
// For llama-server's own /completion.
extern const em_writer em_llama_writer;
